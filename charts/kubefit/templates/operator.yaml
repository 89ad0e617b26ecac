apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "kubefit.operator" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "kubefit.labels" . | nindent 4 }}
spec:
  # There is no leader election, so the old pod stops before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "kubefit.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubefit.labels" . | nindent 8 }}
      annotations:
        kubefit.dev/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum | quote }}
        {{- if .Values.monitoring.scrapeAnnotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- end }}
    spec:
      serviceAccountName: {{ include "kubefit.operator" . }}
      terminationGracePeriodSeconds: 10
      {{- include "kubefit.podFields" (list . .Values.operator) | nindent 6 }}
      containers:
        - name: operator
          {{- include "kubefit.containerFields" (list . .Values.operator) | nindent 10 }}
          args: [operator]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # or an image on NVIDIA's base sees every card
          envFrom:
            - configMapRef:
                name: {{ include "kubefit.operator" . }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
