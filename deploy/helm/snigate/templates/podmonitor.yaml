{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "snigate.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "snigate.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- if not .Values.takeOver.enabled }}
      port: admin
      {{- end }}
      relabelings:
        {{- if .Values.takeOver.enabled }}
        {{- /* Two pods share a node's admin port during an upgrade, and one that is not ready is not behind it. */}}
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_ready]
          regex: snigate;true
        {{- /* The pods declare no ports, so build the address: first for IPv4, then for IPv6. */}}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: "([^:]+)"
          replacement: "${1}:{{ int .Values.admin.port }}"
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: "(.*:.*)"
          replacement: "[${1}]:{{ int .Values.admin.port }}"
          targetLabel: __address__
        {{- end }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        {{- with .Values.podMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
