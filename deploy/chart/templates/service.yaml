apiVersion: v1
kind: Service
metadata:
  {{- include "asg-provider.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "asg-provider.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 8086, targetPort: grpc }
    - { name: http, port: 8087, targetPort: http }
