{{- if .Values.prometheusRule.enabled }}
{{- $options := .Values.prometheusRule }}
{{- $selector := $options.selector }}
{{- if and (not $selector) .Values.podMonitor.enabled }}
{{- $selector = printf `job="%s/%s"` .Release.Namespace (include "snigate.fullname" .) }}
{{- end }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- $known := list }}
{{- range $group.rules }}
{{- $known = append $known .alert }}
{{- if not (has .alert $options.disabled) }}
{{- /* Each release alerts on its own pods, or two releases would raise every alert twice. */}}
{{- if $selector }}{{ $_ := set . "expr" (replace `job!=""` $selector .expr) }}{{ end }}
{{- $_ := mergeOverwrite .labels $options.alertLabels }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- range $options.disabled }}
{{- if not (has . $known) }}{{ fail (printf "prometheusRule.disabled: %s is not one of %s" . (join ", " $known)) }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "snigate.metadata" . | nindent 2 }}
    {{- with $options.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
