{{- /*
With take-over, the Services select these pods in place of the gateway's own.

During a rollout, two gateway pods share a node's address and ports. kube-proxy keeps only one of two such endpoints,
ready or not, so a pod that is starting, stuck or terminating would take the node out of service. An endpoint pod has
the same address, is not rolled with the gateway, and is ready while any gateway process on its node is.
*/}}
{{- if .Values.takeOver.enabled }}
{{- $name := printf "%s-endpoint" (include "snigate.fullname" .) }}
{{- $live := lookup "apps/v1" "DaemonSet" .Release.Namespace $name }}
{{- $image := .Values.takeOver.endpointImage }}
{{- if and (not $image) (dig "status" "numberReady" 0 $live) }}
{{- /* Pods that work keep their image, so that a new image for the gateway does not roll them. */}}
{{- $image = (first $live.spec.template.spec.containers).image }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "snigate.labels" . | nindent 4 }}
spec:
  updateStrategy:
    {{- if or $image $live }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- else }}
    {{- /* A first install, or `helm template`, which cannot see the cluster and so cannot keep the image. */}}
    type: OnDelete
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: snigate-endpoint
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: snigate-endpoint
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
        {{- include "snigate.endpointLabel" . | nindent 8 }}
        {{- with include "snigate.podLabels" . }}
        {{- . | nindent 8 }}
        {{- end }}
    spec:
      hostNetwork: true
      serviceAccountName: {{ include "snigate.serviceAccountName" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- include "snigate.placement" . | trim | nindent 6 }}
      containers:
        - name: endpoint
          image: {{ $image | default (include "snigate.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- /* It only has to stay alive. A gateway with no routes, on loopback, does that in any release's image. */}}
          args: [run, --config=/etc/snigate/endpoint.yaml, --listen=127.0.0.1:0, --admin=127.0.0.1:0, --workers=1, --log-level=error]
          env:
            - name: SNIGATE_CONTROL
              value: /dev/shm/control.sock
          readinessProbe:
            {{- /* The gateway's admin port, on the node's address. */}}
            httpGet:
              path: /readyz
              port: {{ int .Values.admin.port }}
            periodSeconds: {{ int .Values.takeOver.probePeriodSeconds }}
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
            limits:
              memory: 128Mi
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/snigate
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: {{ include "snigate.fullname" . }}
{{- end }}
