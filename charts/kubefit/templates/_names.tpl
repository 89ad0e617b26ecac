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
