apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "asg-provider.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
# For the autoscaler to mount, beside the Secret of the same name.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "asg-provider.metadata" (list . "-client") | nindent 2 }}
data:
  cloud-config.yaml: |
    address: "{{ include "asg-provider.host" . }}:8086"
    cert: /etc/asg-provider/tls.crt
    key: /etc/asg-provider/tls.key
    cacert: /etc/asg-provider/ca.crt
    # The default of 5s is too short for a large scale-down when AWS is slow.
    grpc_timeout: 30s
