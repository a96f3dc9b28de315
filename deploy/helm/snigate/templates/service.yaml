{{- /* Target ports are numbers, not names, because take-over pods declare no ports. */}}
{{- $ports := include "snigate.ports" . | fromJsonArray }}
{{- $service := .Values.service }}
{{- if $service.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "snigate.metadata" . | nindent 2 }}
    {{- with $service.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $service.annotations }}
  annotations:
    {{- /* A later values file removes an earlier one's annotation by setting it to null. */}}
    {{- range $key, $value := . }}
    {{- if kindIs "string" $value }}
    {{ $key }}: {{ toJson $value }}
    {{- end }}
    {{- end }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  {{- if eq $service.type "LoadBalancer" }}
  {{- with $service.loadBalancerClass }}
  loadBalancerClass: {{ . }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with $service.ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "snigate.serviceSelector" . | nindent 4 }}
  ports:
    {{- range $ports }}
    {{- if .expose }}
    - name: {{ .name }}
      protocol: TCP
      port: {{ int .port }}
      targetPort: {{ int .containerPort }}
      {{- if and .nodePort (ne $service.type "ClusterIP") }}
      nodePort: {{ int .nodePort }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.nodeLocalService.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "snigate.fullname" . }}-local
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "snigate.labels" . | nindent 4 }}
  {{- with .Values.nodeLocalService.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: ClusterIP
  internalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "snigate.serviceSelector" . | nindent 4 }}
  ports:
    {{- range $ports }}
    - name: {{ .name }}
      protocol: TCP
      port: {{ int .port }}
      targetPort: {{ int .containerPort }}
    {{- end }}
{{- end }}
