{{- if .Values.rbac.create }}
{{- $name := include "snigate.globalName" . }}
{{- $everywhere := and .Values.sources (not .Values.watchNamespaces) }}

{{- if .Values.rbac.clusterScoped }}
{{- $rules := include "snigate.rules.cluster" . }}
{{- if $everywhere }}{{ $rules = print (include "snigate.rules.watched" .) $rules }}{{ end }}
{{- include "snigate.role" (dict "root" . "name" $name "rules" $rules) }}
{{- end }}

{{- /* Gather each namespace's rules, so that it gets one Role however many reasons there are for it. */}}
{{- $roles := dict }}
{{- if not $everywhere }}
{{- range include "snigate.targetNamespaces" . | fromJsonArray }}
{{- $_ := set $roles . (include "snigate.rules.backends" $) }}
{{- end }}
{{- end }}
{{- if .Values.sources }}
{{- range .Values.watchNamespaces }}
{{- $_ := set $roles . (include "snigate.rules.watched" $) }}
{{- end }}
{{- $_ := set $roles .Release.Namespace (print (get $roles .Release.Namespace) (include "snigate.rules.lease" .)) }}
{{- end }}
{{- with include "snigate.publishService" . }}
{{- $_ := set $roles (dir .) (print (get $roles (dir .)) (include "snigate.rules.publish" (base .))) }}
{{- end }}
{{- range $namespace, $rules := $roles }}
{{- include "snigate.role" (dict "root" $ "name" $name "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- end }}
