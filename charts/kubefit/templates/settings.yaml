{{- /* Read as kubefit_operator.settings.OperatorSettings, by the operator and by `kubefit plan -f`. */}}
{{- $settings := pick .Values "architecture" "minComputeCapability" "imagePullSecrets" "runtimeClassName" "gpuPools" "multipleSlices" "patience" "sources" "namespaces" "planningJobs" "upgradesAtOnce" }}
{{- $_ := set $settings "image" (include "kubefit.image" .) }}
{{- $_ := set $settings "cudaImage" (include "kubefit.cudaImage" .) }}
{{- $_ := set $settings "imagePullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $settings "scrapeAnnotations" .Values.monitoring.scrapeAnnotations }}
{{- $_ := set $settings "gatewayUrl" (include "kubefit.gatewayUrl" .) }}
{{- if include "kubefit.hasPolicies" . }}
{{- $_ := set $settings "allowedCallers" (include "kubefit.allowedCallers" . | fromJsonArray) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kubefit.operator" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "kubefit.labels" . | nindent 4 }}
data:
  KUBEFIT_SETTINGS: {{ toJson $settings | quote }}
