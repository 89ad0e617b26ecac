apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: ${STATE}/pki/ca.crt
clusterDomain: cluster.local
clusterDNS:
  - ${NODE_ADDRESS}
resolvConf: ""
nodeStatusUpdateFrequency: 2s

# Run on the machine as it is, and leave it so.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
maxOpenFiles: 4096
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volumeplugins

# The disk is the machine's, however full, and an image that is dropped cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 100Mi
