# An authority of our own: every certificate that it signs can terminate machines.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "asg-provider.metadata" (list . "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "asg-provider.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: asg-provider-ca
  secretName: {{ .Release.Name }}-ca
  duration: 87600h
  # A new key would cut off an autoscaler that still trusts the old one.
  privateKey: { algorithm: ECDSA, rotationPolicy: Never }
  issuerRef: { name: {{ .Release.Name }}-root }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "asg-provider.metadata" (list . "") | nindent 2 }}
spec:
  ca: { secretName: {{ .Release.Name }}-ca }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "asg-provider.metadata" (list . "-server") | nindent 2 }}
spec:
  dnsNames: [{{ include "asg-provider.host" . }}]
  usages: [digital signature, server auth]
  secretName: {{ .Release.Name }}-server
  privateKey: { algorithm: ECDSA }
  issuerRef: { name: {{ .Release.Name }} }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "asg-provider.metadata" (list . "-client") | nindent 2 }}
spec:
  commonName: cluster-autoscaler
  usages: [digital signature, client auth]
  secretName: {{ .Release.Name }}-client
  # The autoscaler reads it only as it starts, so it always gets one with three years left.
  # That is longer than a version of Kubernetes is supported, and each upgrade restarts it.
  duration: 35040h
  renewBefore: 26280h
  privateKey: { algorithm: ECDSA }
  issuerRef: { name: {{ .Release.Name }} }
