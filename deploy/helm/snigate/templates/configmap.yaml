apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "snigate.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- set (deepCopy .Values.config) "listeners" (include "snigate.listeners" . | fromJsonArray) | toYaml | nindent 4 }}
