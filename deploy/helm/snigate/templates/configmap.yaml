apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "snigate.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- set (deepCopy .Values.config) "listeners" (include "snigate.listeners" . | fromJsonArray) | toYaml | nindent 4 }}
  {{- if .Values.takeOver.enabled }}
  {{- /* An endpoint pod that is deleted must outlast its gateway's readiness, or kube-proxy drops the node at once. */}}
  endpoint.yaml: |
    drain: {delay: 10s}
  {{- end }}
