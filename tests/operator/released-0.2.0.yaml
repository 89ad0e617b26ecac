# The operator's settings, three models and their children, as release 0.2.0 left them in a cluster.
# `recovered` ran out of memory once, `sleeper` has slept and woken, and `refused` does not fit.
# Managed fields are left out, and pods and nodes are cut to what the operator reads.
# Later versions must open them as they are: never regenerate this file.
apiVersion: v1
data:
  KUBEFIT_SETTINGS: '{"allowedCallers":[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kubefit-system"}},"podSelector":{"matchLabels":{"app.kubernetes.io/component":"gateway","app.kubernetes.io/instance":"kubefit","app.kubernetes.io/name":"kubefit"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kubefit-system"}},"podSelector":{"matchLabels":{"app.kubernetes.io/component":"operator","app.kubernetes.io/instance":"kubefit","app.kubernetes.io/name":"kubefit"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}],"architecture":"amd64","cudaImage":"localhost/kubefit:dev-2eed1ca4ca7c","gatewayUrl":"http://kubefit-gateway.kubefit-system.svc:8000","gpuPools":[],"image":"localhost/kubefit:dev-2eed1ca4ca7c","imagePullPolicy":"Never","imagePullSecrets":[],"minComputeCapability":6,"multipleSlices":true,"namespaces":[],"patience":{"poolSeconds":600,"turnSeconds":1,"unschedulableSeconds":10},"planningJobs":8,"runtimeClassName":"auto","scrapeAnnotations":true,"sources":{"caBundle":"","cacheGroup":65532,"hubEndpoint":"","noProxy":"","proxy":"","registryMirrors":{},"s3Endpoint":""},"upgradesAtOnce":3}'
kind: ConfigMap
metadata:
  annotations:
    meta.helm.sh/release-name: kubefit
    meta.helm.sh/release-namespace: kubefit-system
  creationTimestamp: '2027-01-04T15:44:51Z'
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: kubefit
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: kubefit
    app.kubernetes.io/version: 0.2.0
  name: kubefit-operator
  namespace: kubefit-system
  resourceVersion: '866'
  uid: 48314b54-caa4-40be-9e5f-5516cdbd9385
---
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  annotations: {}
  creationTimestamp: '2027-01-04T15:46:20Z'
  generation: 1
  name: recovered
  namespace: team
  resourceVersion: '1260'
  uid: c2938189-850f-42ef-86ae-d5ee66133d50
spec:
  aliases:
  - llama3.2:1b
  defaults:
    temperature: 0.5
  model: http://10.244.0.1:8080/1e4ae683/llama-1b.gguf
  modelSecret: login
  pod:
    env:
    - name: POD
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: TOKEN
      valueFrom:
        secretKeyRef:
          key: token
          name: login
          optional: true
    nodeSelector:
      test.kubefit.dev/group: released
  replicas: 2
status:
  conditions:
  - lastTransitionTime: '2027-01-04T15:47:24Z'
    message: 21.8 GiB on L4, with a context of 131,072 tokens.
    observedGeneration: 1
    reason: Fits
    status: 'True'
    type: Planned
  - lastTransitionTime: '2027-01-04T15:47:28Z'
    message: Requests are being answered.
    observedGeneration: 1
    reason: Serving
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-04T15:47:28Z'
    message: Pod recovered-64bfbdb5d5-5krps was killed at its memory limit. So the memory limit went from 2.9 GiB to 3.8 GiB.
    observedGeneration: 1
    reason: Recovered
    status: 'True'
    type: Degraded
  - lastTransitionTime: '2027-01-04T15:47:30Z'
    message: Every replica is as the spec says.
    observedGeneration: 1
    reason: Settled
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: The operator has not given up.
    observedGeneration: 1
    reason: NotStalled
    status: 'False'
    type: Stalled
  gpu: L4
  memory: 21.8 GiB
  observedGeneration: 1
  plan:
    cacheTokens: 641024
    cacheType: f16
    concurrency: 8
    context: 131072
    cpu: 1
    cpuExpertLayers: 0
    diskBytes: 799872032
    extraHostBytes: 1029701632
    files:
    - etag: '"aa3b29f399374bb8c49272e2f5c53b5f"'
      size: 799872032
      url: http://10.244.0.1:8080/1e4ae683/llama-1b.gguf
    fits: true
    flashAttention: true
    gpuLayers: 17
    gpus:
    - cacheBytes: 21005074432
      computeBytes: 869219072
      product: L4
      reserveBytes: 693035335
      totalBytes: 24152899584
      usableBytes: 23612704687
      weightsBytes: 799862784
    host:
      cacheBytes: 0
      computeBytes: 817318656
      reserveBytes: 3088966024
      weightsBytes: 215470080
    hostBytes: 4121952256
    layerSplit:
    - 17
    layers: 17
    microBatch: 512
    milliCpu: 1000
    offers:
    - L4-b02aeffa01d8
    placement: gpu
    sequences: 48
    task: generate
    units: 1
    version: 1
  readyReplicas: 2
  replicas: 2
  selector: kubefit.dev/id=641ad2d1e8b8,app.kubernetes.io/component=server
  url: http://recovered.team.svc:8000
---
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  annotations: {}
  creationTimestamp: '2027-01-04T15:46:20Z'
  generation: 1
  name: refused
  namespace: team
  resourceVersion: '1027'
  uid: 47af9e0d-76fc-496e-aa5f-df46817303bc
spec:
  gpu:
    maxCount: 1
  model: http://10.244.0.1:8080/1e4ae683/llama-70b.gguf
  pod:
    nodeSelector:
      test.kubefit.dev/group: released
  replicas: 1
status:
  conditions:
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: 'At context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short. It would fit with: gpu.maxCount: 2; or a node with 1 × L40S; or placement: hybrid.'
    observedGeneration: 1
    reason: DoesNotFit
    status: 'False'
    type: Planned
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: 'At context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short. It would fit with: gpu.maxCount: 2; or a node with 1 × L40S; or placement: hybrid.'
    observedGeneration: 1
    reason: DoesNotFit
    status: 'False'
    type: Ready
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: See the Ready condition.
    observedGeneration: 1
    reason: NotServing
    status: 'False'
    type: Degraded
  - lastTransitionTime: '2027-01-04T15:46:48Z'
    message: 'At context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short. It would fit with: gpu.maxCount: 2; or a node with 1 × L40S; or placement: hybrid.'
    observedGeneration: 1
    reason: DoesNotFit
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-04T15:46:48Z'
    message: 'At context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short. It would fit with: gpu.maxCount: 2; or a node with 1 × L40S; or placement: hybrid.'
    observedGeneration: 1
    reason: DoesNotFit
    status: 'True'
    type: Stalled
  observedGeneration: 1
  plan:
    fits: false
    reason: 'at context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short'
    suggestions:
    - 'gpu.maxCount: 2'
    - a node with 1 × L40S
    - 'placement: hybrid'
  planning:
    attempts: 1
    job: refused-plan-409ff4158fe9
    message: 'At context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short. It would fit with: gpu.maxCount: 2; or a node with 1 × L40S; or placement: hybrid.'
    reason: DoesNotFit
    refusal:
      fits: false
      reason: 'at context 8,192, the model needs 42.5 GiB of GPU memory (weights 39.0 GiB, cache 2.5 GiB, compute and reserve 935 MiB) and 1 × L4 gives 22.0 GiB: 20.5 GiB short'
      suggestions:
      - 'gpu.maxCount: 2'
      - a node with 1 × L40S
      - 'placement: hybrid'
  readyReplicas: 0
  replicas: 0
  selector: kubefit.dev/id=7d6913c66ff4,app.kubernetes.io/component=server
---
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  annotations: {}
  creationTimestamp: '2027-01-04T15:46:20Z'
  generation: 1
  name: sleeper
  namespace: team
  resourceVersion: '1318'
  uid: 4ec9ea5c-4bf2-494a-ba20-35ca31640a5d
spec:
  autoscale:
    idleAfter: 1s
  concurrency: 1
  context: 256
  model: http://10.244.0.1:40541/tiny-dense.gguf
  placement: cpu
  replicas: 1
status:
  capabilities:
  - completion
  conditions:
  - lastTransitionTime: '2027-01-04T15:46:42Z'
    message: 388 MiB on CPU, with a context of 256 tokens.
    observedGeneration: 1
    reason: Fits
    status: 'True'
    type: Planned
  - lastTransitionTime: '2027-01-04T15:47:22Z'
    message: It is idle. A request through the gateway wakes it.
    observedGeneration: 1
    reason: Sleeping
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: Nothing differs from the spec or the best plan.
    observedGeneration: 1
    reason: AsSpecified
    status: 'False'
    type: Degraded
  - lastTransitionTime: '2027-01-04T15:47:22Z'
    message: It sleeps and wakes as the spec says.
    observedGeneration: 1
    reason: Settled
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-04T15:46:20Z'
    message: The operator has not given up.
    observedGeneration: 1
    reason: NotStalled
    status: 'False'
    type: Stalled
  desiredReplicas: 0
  gpu: CPU
  memory: 388 MiB
  observedGeneration: 1
  plan:
    cacheTokens: 256
    cacheType: f16
    checkpointBytes: 1048576
    concurrency: 1
    context: 256
    cpu: 1
    cpuExpertLayers: 0
    diskBytes: 1877024
    files:
    - etag: '"1799077577419880968"'
      size: 1877024
      url: http://10.244.0.1:40541/tiny-dense.gguf
    fits: true
    flashAttention: true
    gpuLayers: 0
    gpus: []
    host:
      cacheBytes: 524288
      computeBytes: 3442720
      reserveBytes: 400075102
      weightsBytes: 1870336
    hostBytes: 406847488
    layerSplit: []
    layers: 3
    microBatch: 512
    milliCpu: 250
    offers:
    - cpu-17b3cbacf98e
    placement: cpu
    sequences: 8
    task: generate
    units: 0
    version: 1
  readyReplicas: 0
  replicas: 0
  selector: kubefit.dev/id=191bc0ebc807,app.kubernetes.io/component=server
  url: http://sleeper.team.svc:8000
  wantedAt: '2027-01-04T15:47:37.281055Z'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: '2'
    kubefit.dev/autoscale: ''
    kubefit.dev/model: recovered
    kubefit.dev/plan: '{"inputs":{"source":"481fe5c36cec","sizing":"af7713d97d4c","engine":"cb7bfcddd66e","correction":{"hostBytes":1029632196,"leastHostBytes":257408049,"hostShortages":1,"rooms":[],"context":131072}},"spec":{"model":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","modelSecret":"login","aliases":["llama3.2:1b"],"defaults":{"temperature":0.5},"pod":{"nodeSelector":{"test.kubefit.dev/group":"released"},"env":[{"name":"POD","valueFrom":{"fieldRef":{"fieldPath":"metadata.name"}}},{"name":"TOKEN","valueFrom":{"secretKeyRef":{"key":"token","name":"login","optional":true}}}]}},"image":"localhost/kubefit:dev-2eed1ca4ca7c","plans":[{"task":"generate","context":131072,"concurrency":8,"cacheTokens":641024,"cacheType":"f16","sequences":48,"microBatch":512,"layerSplit":[17],"cpuExpertLayers":0,"fits":true,"version":1,"placement":"gpu","layers":17,"gpuLayers":17,"flashAttention":true,"cpu":1,"milliCpu":1000,"hostBytes":4121952256,"extraHostBytes":1029701632,"diskBytes":799872032,"host":{"weightsBytes":215470080,"cacheBytes":0,"computeBytes":817318656,"reserveBytes":3088966024},"gpus":[{"weightsBytes":799862784,"cacheBytes":21005074432,"computeBytes":869219072,"reserveBytes":693035335,"product":"L4","totalBytes":24152899584,"usableBytes":23612704687}],"units":1,"offers":["L4-b02aeffa01d8"],"files":[{"url":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","size":799872032,"etag":"\"aa3b29f399374bb8c49272e2f5c53b5f\""}]}],"sites":[{"offer":{"id":"L4-b02aeffa01d8","gpus":[{"product":"L4","totalBytes":24152899584,"computeCapability":"8.9","unified":false},{"product":"L4","totalBytes":24152899584,"computeCapability":"8.9","unified":false},{"product":"L4","totalBytes":24152899584,"computeCapability":"8.9","unified":false},{"product":"L4","totalBytes":24152899584,"computeCapability":"8.9","unified":false}],"resource":"nvidia.com/gpu","sharing":"whole","slices":1,"maxSlices":1,"hostBytes":68182605824,"diskBytes":1099511627776,"cores":16.0},"requirements":[{"key":"nvidia.com/gpu.product","operator":"In","values":["NVIDIA-L4"]},{"key":"nvidia.com/gpu.memory","operator":"In","values":["23034"]},{"key":"nvidia.com/gpu.replicas","operator":"In","values":["1"]},{"key":"nvidia.com/gpu.sharing-strategy","operator":"In","values":["none"]}],"tolerations":[],"hosts":[]}],"market":"2f44fb35b1f6","moves":0,"recovery":{"correction":{"hostBytes":1029632196,"leastHostBytes":257408049,"hostShortages":1,"rooms":[],"context":131072},"avoided":[],"proven":false,"sparesLastPod":false,"tries":1,"cause":"Pod recovered-64bfbdb5d5-5krps was killed at its memory limit.","before":{"the memory limit":"2.9 GiB","the cache":"641,024 tokens","the cards":"L4","the layers on them":"17","the layers with experts on the CPU":"0","the micro-batch":"512 tokens","the context":"131,072 tokens"}},"question":"d6900e546258","plannedAt":"2027-01-04T15:47:24.425235Z"}'
    kubefit.dev/planned-at: '2027-01-04T15:47:24.425235+00:00'
    kubefit.dev/question: d6900e546258
    kubefit.dev/revision: bcb2b570e1a2
    kubefit.dev/upgrading: ''
  creationTimestamp: '2027-01-04T15:46:50Z'
  generation: 3
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
  name: recovered
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: recovered
    uid: c2938189-850f-42ef-86ae-d5ee66133d50
  resourceVersion: '1262'
  uid: f510a3df-b6b5-4d0f-a174-308b5ef63df1
spec:
  minReadySeconds: 2
  progressDeadlineSeconds: 2147483647
  replicas: 2
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      kubefit.dev/id: 641ad2d1e8b8
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        kubefit.dev/model: recovered
        kubefit.dev/revision: bcb2b570e1a2
        prometheus.io/port: '8000'
        prometheus.io/scrape: 'true'
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/managed-by: kubefit
        kubefit.dev/id: 641ad2d1e8b8
        kubefit.dev/model: recovered
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: nvidia.com/gpu.product
                operator: In
                values:
                - NVIDIA-L4
              - key: nvidia.com/gpu.memory
                operator: In
                values:
                - '23034'
              - key: nvidia.com/gpu.replicas
                operator: In
                values:
                - '1'
              - key: nvidia.com/gpu.sharing-strategy
                operator: In
                values:
                - none
      automountServiceAccountToken: false
      containers:
      - args:
        - serve
        - --host
        - 0.0.0.0
        env:
        - name: POD
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        - name: TOKEN
          valueFrom:
            secretKeyRef:
              key: token
              name: login
              optional: true
        - name: KUBEFIT_CACHE_DIR
          value: /cache
        - name: KUBEFIT_NAME
          value: recovered
        - name: KUBEFIT_NAMESPACE
          value: team
        - name: KUBEFIT_SPEC
          value: '{"model":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","aliases":["llama3.2:1b"],"defaults":{"temperature":0.5}}'
        - name: KUBEFIT_PLAN
          value: '{"task":"generate","context":131072,"concurrency":8,"cacheTokens":641024,"cacheType":"f16","sequences":48,"microBatch":512,"layerSplit":[17],"cpuExpertLayers":0,"fits":true,"version":1,"placement":"gpu","layers":17,"gpuLayers":17,"flashAttention":true,"cpu":1,"milliCpu":1000,"hostBytes":4121952256,"extraHostBytes":1029701632,"diskBytes":799872032,"host":{"weightsBytes":215470080,"cacheBytes":0,"computeBytes":817318656,"reserveBytes":3088966024},"gpus":[{"weightsBytes":799862784,"cacheBytes":21005074432,"computeBytes":869219072,"reserveBytes":693035335,"product":"L4","totalBytes":24152899584,"usableBytes":23612704687}],"units":1,"offers":["L4-b02aeffa01d8"],"files":[{"url":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","size":799872032,"etag":"\"aa3b29f399374bb8c49272e2f5c53b5f\""}]}'
        - name: KUBEFIT_TERMINATION_LOG
          value: /dev/termination-log
        - name: CUDA_CACHE_PATH
          value: /cache/.cuda
        image: localhost/kubefit:dev-2eed1ca4ca7c
        imagePullPolicy: Never
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: http
            scheme: HTTP
          periodSeconds: 10
          successThreshold: 1
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: 8000
          name: http
          protocol: TCP
        readinessProbe:
          failureThreshold: 6
          httpGet:
            path: /readyz
            port: http
            scheme: HTTP
          periodSeconds: 1
          successThreshold: 1
          timeoutSeconds: 5
        resources:
          limits:
            memory: 3931Mi
            nvidia.com/gpu: '1'
          requests:
            cpu: '1'
            ephemeral-storage: '799872032'
            memory: 3931Mi
            nvidia.com/gpu: '1'
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          failureThreshold: 180
          httpGet:
            path: /healthz
            port: http
            scheme: HTTP
          periodSeconds: 1
          successThreshold: 1
          timeoutSeconds: 5
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /cache
          name: cache
        - mountPath: /tmp
          name: tmp
      dnsPolicy: ClusterFirst
      enableServiceLinks: false
      initContainers:
      - args:
        - download
        env:
        - name: POD
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        - name: TOKEN
          valueFrom:
            secretKeyRef:
              key: token
              name: login
              optional: true
        - name: KUBEFIT_CACHE_DIR
          value: /cache
        - name: KUBEFIT_NAME
          value: recovered
        - name: KUBEFIT_NAMESPACE
          value: team
        - name: KUBEFIT_SPEC
          value: '{"model":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","aliases":["llama3.2:1b"],"defaults":{"temperature":0.5}}'
        - name: KUBEFIT_PLAN
          value: '{"task":"generate","context":131072,"concurrency":8,"cacheTokens":641024,"cacheType":"f16","sequences":48,"microBatch":512,"layerSplit":[17],"cpuExpertLayers":0,"fits":true,"version":1,"placement":"gpu","layers":17,"gpuLayers":17,"flashAttention":true,"cpu":1,"milliCpu":1000,"hostBytes":4121952256,"extraHostBytes":1029701632,"diskBytes":799872032,"host":{"weightsBytes":215470080,"cacheBytes":0,"computeBytes":817318656,"reserveBytes":3088966024},"gpus":[{"weightsBytes":799862784,"cacheBytes":21005074432,"computeBytes":869219072,"reserveBytes":693035335,"product":"L4","totalBytes":24152899584,"usableBytes":23612704687}],"units":1,"offers":["L4-b02aeffa01d8"],"files":[{"url":"http://10.244.0.1:8080/1e4ae683/llama-1b.gguf","size":799872032,"etag":"\"aa3b29f399374bb8c49272e2f5c53b5f\""}]}'
        - name: KUBEFIT_TERMINATION_LOG
          value: /dev/termination-log
        - name: CUDA_CACHE_PATH
          value: /cache/.cuda
        envFrom:
        - prefix: KUBEFIT_SECRET_
          secretRef:
            name: login
        image: localhost/kubefit:dev-2eed1ca4ca7c
        imagePullPolicy: Never
        name: download
        resources:
          limits:
            memory: 3931Mi
          requests:
            cpu: '1'
            memory: 3931Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /cache
          name: cache
        - mountPath: /tmp
          name: tmp
      nodeSelector:
        test.kubefit.dev/group: released
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 330
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - effect: NoSchedule
        key: sku
        operator: Equal
        value: gpu
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: server
            kubefit.dev/id: 641ad2d1e8b8
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - emptyDir: {}
        name: cache
      - emptyDir:
          sizeLimit: 64Mi
        name: tmp
status:
  availableReplicas: 2
  conditions:
  - lastTransitionTime: '2027-01-04T15:47:28Z'
    lastUpdateTime: '2027-01-04T15:47:28Z'
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: 'True'
    type: Available
  observedGeneration: 3
  readyReplicas: 2
  replicas: 2
  updatedReplicas: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: '1'
    kubefit.dev/autoscale: '{"answered":"2027-01-04T15:47:37.281055Z","proven":"f58bf4aca2a1","home":"node","capabilities":["completion"],"claimsLost":0}'
    kubefit.dev/model: sleeper
    kubefit.dev/plan: '{"inputs":{"source":"b9c1fb188964","sizing":"3768a48bdd81","engine":"f4759484f79d"},"spec":{"context":256,"concurrency":1,"placement":"cpu","model":"http://10.244.0.1:40541/tiny-dense.gguf"},"image":"localhost/kubefit:dev-2eed1ca4ca7c","plans":[{"task":"generate","context":256,"concurrency":1,"cacheTokens":256,"cacheType":"f16","sequences":8,"microBatch":512,"layerSplit":[],"cpuExpertLayers":0,"fits":true,"version":1,"placement":"cpu","layers":3,"gpuLayers":0,"flashAttention":true,"cpu":1,"milliCpu":250,"hostBytes":406847488,"checkpointBytes":1048576,"diskBytes":1877024,"host":{"weightsBytes":1870336,"cacheBytes":524288,"computeBytes":3442720,"reserveBytes":400075102},"gpus":[],"units":0,"offers":["cpu-17b3cbacf98e"],"files":[{"url":"http://10.244.0.1:40541/tiny-dense.gguf","size":1877024,"etag":"\"1799077577419880968\""}]}],"sites":[{"offer":{"id":"cpu-17b3cbacf98e","gpus":[],"resource":"nvidia.com/gpu","sharing":"whole","slices":1,"maxSlices":1,"hostBytes":24628953088,"diskBytes":269509197824,"cores":2.0},"requirements":[{"key":"kubernetes.io/os","operator":"In","values":["linux"]},{"key":"kubernetes.io/arch","operator":"In","values":["amd64"]}],"tolerations":[],"hosts":[]}],"market":"42bffc9109a0","moves":0,"question":"bcb2a667ed7c","plannedAt":"2027-01-04T15:46:42.308424Z"}'
    kubefit.dev/planned-at: '2027-01-04T15:46:42.308424+00:00'
    kubefit.dev/question: bcb2a667ed7c
    kubefit.dev/revision: 3182f7412979
    kubefit.dev/upgrading: ''
  creationTimestamp: '2027-01-04T15:46:45Z'
  generation: 5
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 191bc0ebc807
    kubefit.dev/model: sleeper
  name: sleeper
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: sleeper
    uid: 4ec9ea5c-4bf2-494a-ba20-35ca31640a5d
  resourceVersion: '1322'
  uid: 5ae67fca-6099-428f-b570-dd811b0fe4db
spec:
  minReadySeconds: 2
  progressDeadlineSeconds: 2147483647
  replicas: 0
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      kubefit.dev/id: 191bc0ebc807
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        kubefit.dev/model: sleeper
        kubefit.dev/revision: 3182f7412979
        prometheus.io/port: '8000'
        prometheus.io/scrape: 'true'
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/managed-by: kubefit
        kubefit.dev/claim-c3c9094a8567: mounted
        kubefit.dev/id: 191bc0ebc807
        kubefit.dev/model: sleeper
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                kubefit.dev/claim-c3c9094a8567: mounted
            topologyKey: kubernetes.io/hostname
      automountServiceAccountToken: false
      containers:
      - args:
        - serve
        - --host
        - 0.0.0.0
        env:
        - name: KUBEFIT_NAME
          value: sleeper
        - name: KUBEFIT_NAMESPACE
          value: team
        - name: KUBEFIT_SPEC
          value: '{"context":256,"concurrency":1,"placement":"cpu","model":"http://10.244.0.1:40541/tiny-dense.gguf","cache":{"claim":"sleeper-cache-5708b7911ecc"}}'
        - name: KUBEFIT_PLAN
          value: '{"task":"generate","context":256,"concurrency":1,"cacheTokens":256,"cacheType":"f16","sequences":8,"microBatch":512,"layerSplit":[],"cpuExpertLayers":0,"fits":true,"version":1,"placement":"cpu","layers":3,"gpuLayers":0,"flashAttention":true,"cpu":1,"milliCpu":250,"hostBytes":406847488,"checkpointBytes":1048576,"diskBytes":1877024,"host":{"weightsBytes":1870336,"cacheBytes":524288,"computeBytes":3442720,"reserveBytes":400075102},"gpus":[],"units":0,"offers":["cpu-17b3cbacf98e"],"files":[{"url":"http://10.244.0.1:40541/tiny-dense.gguf","size":1877024,"etag":"\"1799077577419880968\""}]}'
        - name: KUBEFIT_TERMINATION_LOG
          value: /dev/termination-log
        - name: KUBEFIT_CACHE_DIR
          value: /models
        - name: KUBEFIT_CACHE_EVICTS
          value: '1'
        image: localhost/kubefit:dev-2eed1ca4ca7c
        imagePullPolicy: Never
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: http
            scheme: HTTP
          periodSeconds: 10
          successThreshold: 1
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: 8000
          name: http
          protocol: TCP
        readinessProbe:
          failureThreshold: 6
          httpGet:
            path: /readyz
            port: http
            scheme: HTTP
          periodSeconds: 1
          successThreshold: 1
          timeoutSeconds: 5
        resources:
          limits:
            memory: 388Mi
          requests:
            cpu: 250m
            ephemeral-storage: '0'
            memory: 388Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          failureThreshold: 180
          httpGet:
            path: /healthz
            port: http
            scheme: HTTP
          periodSeconds: 1
          successThreshold: 1
          timeoutSeconds: 5
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /cache
          name: cache
        - mountPath: /tmp
          name: tmp
        - mountPath: /models
          name: models
      dnsPolicy: ClusterFirst
      enableServiceLinks: false
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 330
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: server
            kubefit.dev/id: 191bc0ebc807
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - emptyDir: {}
        name: cache
      - emptyDir:
          sizeLimit: 64Mi
        name: tmp
      - name: models
        persistentVolumeClaim:
          claimName: sleeper-cache-5708b7911ecc
status:
  conditions:
  - lastTransitionTime: '2027-01-04T15:47:40Z'
    lastUpdateTime: '2027-01-04T15:47:40Z'
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: 'True'
    type: Available
  observedGeneration: 5
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    kubefit.dev/model: recovered
  creationTimestamp: '2027-01-04T15:46:48Z'
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
  name: recovered
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: recovered
    uid: c2938189-850f-42ef-86ae-d5ee66133d50
  resourceVersion: '1023'
  uid: 1916c750-6c7b-487f-95c1-926fa41c27fc
spec:
  clusterIP: 10.96.136.46
  clusterIPs:
  - 10.96.136.46
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - appProtocol: http
    name: http
    port: 8000
    protocol: TCP
    targetPort: http
  selector:
    app.kubernetes.io/component: server
    kubefit.dev/id: 641ad2d1e8b8
  sessionAffinity: None
  type: ClusterIP
status:
  loadBalancer: {}
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    kubefit.dev/model: sleeper
  creationTimestamp: '2027-01-04T15:46:44Z'
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 191bc0ebc807
    kubefit.dev/model: sleeper
  name: sleeper
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: sleeper
    uid: 4ec9ea5c-4bf2-494a-ba20-35ca31640a5d
  resourceVersion: '996'
  uid: eeed5e1d-17a9-479f-a84a-7ae090afce67
spec:
  clusterIP: 10.96.254.69
  clusterIPs:
  - 10.96.254.69
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - appProtocol: http
    name: http
    port: 8000
    protocol: TCP
    targetPort: http
  selector:
    app.kubernetes.io/component: server
    kubefit.dev/id: 191bc0ebc807
  sessionAffinity: None
  type: ClusterIP
status:
  loadBalancer: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  annotations:
    kubefit.dev/model: recovered
  creationTimestamp: '2027-01-04T15:46:51Z'
  generation: 3
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
  name: recovered-641ad2d1e8b8
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: recovered
    uid: c2938189-850f-42ef-86ae-d5ee66133d50
  resourceVersion: '1258'
  uid: f77d3d4a-7015-48b7-8d56-e3111e802aa8
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      kubefit.dev/id: 641ad2d1e8b8
  unhealthyPodEvictionPolicy: AlwaysAllow
status:
  conditions:
  - lastTransitionTime: '2027-01-04T15:47:28Z'
    message: ''
    observedGeneration: 3
    reason: SufficientPods
    status: 'True'
    type: DisruptionAllowed
  currentHealthy: 2
  desiredHealthy: 1
  disruptionsAllowed: 1
  expectedPods: 2
  observedGeneration: 3
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    kubefit.dev/model: recovered
  creationTimestamp: '2027-01-04T15:46:45Z'
  generation: 1
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
  name: recovered-641ad2d1e8b8
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: recovered
    uid: c2938189-850f-42ef-86ae-d5ee66133d50
  resourceVersion: '1004'
  uid: c4666694-57dd-474c-9c0d-011450249b5a
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kubefit-system
      podSelector:
        matchLabels:
          app.kubernetes.io/component: gateway
          app.kubernetes.io/instance: kubefit
          app.kubernetes.io/name: kubefit
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kubefit-system
      podSelector:
        matchLabels:
          app.kubernetes.io/component: operator
          app.kubernetes.io/instance: kubefit
          app.kubernetes.io/name: kubefit
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
    ports:
    - port: 8000
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: server
      kubefit.dev/id: 641ad2d1e8b8
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    kubefit.dev/model: sleeper
  creationTimestamp: '2027-01-04T15:46:43Z'
  generation: 1
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 191bc0ebc807
    kubefit.dev/model: sleeper
  name: sleeper-191bc0ebc807
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: sleeper
    uid: 4ec9ea5c-4bf2-494a-ba20-35ca31640a5d
  resourceVersion: '993'
  uid: c16f6ac6-1a31-4525-955d-9f0d19dddc38
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kubefit-system
      podSelector:
        matchLabels:
          app.kubernetes.io/component: gateway
          app.kubernetes.io/instance: kubefit
          app.kubernetes.io/name: kubefit
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kubefit-system
      podSelector:
        matchLabels:
          app.kubernetes.io/component: operator
          app.kubernetes.io/instance: kubefit
          app.kubernetes.io/name: kubefit
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
    ports:
    - port: 8000
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: server
      kubefit.dev/id: 191bc0ebc807
  policyTypes:
  - Ingress
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  annotations:
    kubefit.dev/model: sleeper
    pv.kubernetes.io/bind-completed: 'yes'
    pv.kubernetes.io/bound-by-controller: 'yes'
  creationTimestamp: '2027-01-04T15:46:43Z'
  finalizers:
  - kubernetes.io/pvc-protection
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 191bc0ebc807
    kubefit.dev/model: sleeper
  name: sleeper-cache-5708b7911ecc
  namespace: team
  ownerReferences:
  - apiVersion: kubefit.dev/v1alpha1
    controller: true
    kind: ModelDeployment
    name: sleeper
    uid: 4ec9ea5c-4bf2-494a-ba20-35ca31640a5d
  resourceVersion: '1028'
  uid: 4749854e-0fdc-40d7-b3f7-33d99570627f
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 1Gi
  storageClassName: team
  volumeMode: Filesystem
  volumeName: 6af275f1606645a5ac0807963d545768
status:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  phase: Bound
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubefit.dev/model: recovered
    kubefit.dev/revision: bcb2b570e1a2
    prometheus.io/port: '8000'
    prometheus.io/scrape: 'true'
  creationTimestamp: '2027-01-04T15:47:27Z'
  generateName: recovered-795c54d675-
  generation: 1
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
    pod-template-hash: 795c54d675
  name: recovered-795c54d675-29qml
  namespace: team
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: recovered-795c54d675
    uid: 433a1c33-a13e-4e76-ac31-e69573d2b754
  resourceVersion: '1216'
  uid: d829170b-e3b9-49ba-8531-9fa7c9b400cd
spec:
  containers:
  - name: server
    resources:
      limits:
        memory: 3931Mi
        nvidia.com/gpu: '1'
      requests:
        cpu: '1'
        ephemeral-storage: '799872032'
        memory: 3931Mi
        nvidia.com/gpu: '1'
  nodeName: released-l4
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: '2020-01-01T00:00:00Z'
    status: 'True'
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: '2027-01-04T15:47:27Z'
    status: 'True'
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubefit.dev/model: recovered
    kubefit.dev/revision: bcb2b570e1a2
    prometheus.io/port: '8000'
    prometheus.io/scrape: 'true'
  creationTimestamp: '2027-01-04T15:47:29Z'
  generateName: recovered-795c54d675-
  generation: 1
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/managed-by: kubefit
    kubefit.dev/id: 641ad2d1e8b8
    kubefit.dev/model: recovered
    pod-template-hash: 795c54d675
  name: recovered-795c54d675-x6szh
  namespace: team
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: recovered-795c54d675
    uid: 433a1c33-a13e-4e76-ac31-e69573d2b754
  resourceVersion: '1248'
  uid: 8a18f45d-d0e9-4243-8f63-0ca1b9352b8f
spec:
  containers:
  - name: server
    resources:
      limits:
        memory: 3931Mi
        nvidia.com/gpu: '1'
      requests:
        cpu: '1'
        ephemeral-storage: '799872032'
        memory: 3931Mi
        nvidia.com/gpu: '1'
  nodeName: released-l4
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: '2020-01-01T00:00:00Z'
    status: 'True'
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: '2027-01-04T15:47:29Z'
    status: 'True'
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: '2027-01-04T15:35:53Z'
  labels:
    beta.kubernetes.io/arch: amd64
    beta.kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: node
    kubernetes.io/os: linux
  name: node
  resourceVersion: '1335'
  uid: 1701c683-8d3a-4f9b-b6cf-1139ef083a0a
spec: {}
status:
  allocatable:
    cpu: '2'
    ephemeral-storage: 264212084Ki
    hugepages-1Gi: '0'
    hugepages-2Mi: '0'
    memory: 24578784Ki
    pods: '110'
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: '2027-01-04T15:46:18Z'
  labels:
    kubernetes.io/hostname: released-l4
    nvidia.com/gpu.compute.major: '8'
    nvidia.com/gpu.compute.minor: '9'
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.memory: '23034'
    nvidia.com/gpu.product: NVIDIA-L4
    nvidia.com/gpu.replicas: '1'
    nvidia.com/gpu.sharing-strategy: none
    test.kubefit.dev/group: released
  name: released-l4
  resourceVersion: '919'
  uid: e8f8964e-6444-4b08-aa65-609b6d2d6c0e
spec:
  taints:
  - effect: NoSchedule
    key: nvidia.com/gpu
    value: present
status:
  allocatable:
    cpu: '16'
    ephemeral-storage: 1Ti
    memory: 64Gi
    nvidia.com/gpu: '4'
    pods: '110'
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  annotations:
    storageclass.kubernetes.io/is-default-class: 'true'
  creationTimestamp: '2027-01-04T15:45:57Z'
  name: team
  resourceVersion: '859'
  uid: 3c140648-ad02-4703-bb23-4600d5e78a64
provisioner: kubernetes.io/no-provisioner
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
