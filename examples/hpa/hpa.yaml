# For scaling by rules of your own; `autoscale` follows the load with no metrics API.
# This needs an adapter, such as prometheus-adapter, that serves the pods' metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: qwen3-8b-hpa
spec:
  # Not the Deployment, whose replicas the operator would put back.
  scaleTargetRef:
    apiVersion: kubefit.dev/v1alpha1
    kind: ModelDeployment
    name: qwen3-8b-hpa
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Pods
      pods:
        metric: {name: kubefit_requests_running}
        target: {type: AverageValue, averageValue: "6"}  # running requests for each pod
