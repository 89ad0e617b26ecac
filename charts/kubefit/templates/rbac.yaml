apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kubefit.operator" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kubefit.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kubefit.operator" . }}
  labels: {{- include "kubefit.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubefit.dev]
    resources: [modeldeployments]
    verbs: [get, list, watch]
  - apiGroups: [kubefit.dev]
    resources: [modeldeployments/status]
    verbs: [patch]
  # Where owner references are enforced, changing them takes `delete` on the child.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Whether several nodes may mount a model's claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # A planning Job answers in its log, and a download tells its progress there.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "kubefit.operator" . }}
  labels: {{- include "kubefit.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "kubefit.operator" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kubefit.operator" . }}
    namespace: {{ .Release.Namespace }}
