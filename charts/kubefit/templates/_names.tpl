{{- define "kubefit.operator" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "kubefit.selector" -}}
app.kubernetes.io/name: kubefit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "kubefit.labels" -}}
{{ include "kubefit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "kubefit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "kubefit.cudaImage" -}}
{{ .Values.cudaImage.repository }}:{{ .Values.cudaImage.tag | default .Chart.AppVersion }}
{{- end }}

{{- /* Unlike a release's name, a Service's has no dot and starts with a letter. */}}
{{- define "kubefit.gateway" -}}
{{ regexReplaceAll "^[0-9]" (replace "." "-" .Release.Name) "k$0" }}-gateway
{{- end }}

{{- define "kubefit.gatewaySelector" -}}
{{ include "kubefit.selector" . | replace "component: operator" "component: gateway" }}
{{- end }}

{{- define "kubefit.gatewayLabels" -}}
{{ include "kubefit.labels" . | replace "component: operator" "component: gateway" }}
{{- end }}

{{- /* This is empty if the release has no gateway, so the templates also use it as that test. */}}
{{- define "kubefit.gatewayUrl" -}}
{{- if .Values.gateway.keysSecret -}}
http://{{ include "kubefit.gateway" . }}.{{ .Release.Namespace }}.svc:8000
{{- end }}
{{- end }}
