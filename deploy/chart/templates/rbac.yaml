apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "asg-provider.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- if or .Values.watchNodes .Values.initializeNodes .Values.labelBalancingSets }}
{{- $subject := dict "kind" "ServiceAccount" "name" .Release.Name "namespace" .Release.Namespace }}
{{- $name := printf "%s-%s" .Release.Namespace .Release.Name }}
{{- $nodeVerbs := ternary (list "get" "list" "watch" "patch") (list "list" "watch") (or .Values.initializeNodes .Values.labelBalancingSets false) }}
{{- $core := list "" }}
{{- $nodes := dict "apiGroups" $core "resources" (list "nodes") "verbs" $nodeVerbs }}
{{- $events := dict "apiGroups" $core "resources" (list "events") "verbs" (list "create") }}
{{- $create := dict "apiGroups" $core "resources" (list "configmaps") "verbs" (list "create") }}
{{- $learned := dict "apiGroups" $core "resources" (list "configmaps") "resourceNames" (list "asg-provider-learned") "verbs" (list "get" "update") }}
{{- /* Kubernetes keeps the Events of Nodes in the default namespace. */}}
{{- range list
  (dict "kind" "ClusterRole" "metadata" (dict "name" $name) "rules" (list $nodes))
  (dict "kind" "Role" "metadata" (dict "name" .Release.Name "namespace" .Release.Namespace) "rules" (list $events $create $learned))
  (dict "kind" "Role" "metadata" (dict "name" (printf "%s-node-events" $name) "namespace" "default") "rules" (list $events))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{ toJson .metadata }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{ toJson .metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .metadata.name }} }
subjects: [{{ toJson $subject }}]
{{- end }}
{{- end }}
