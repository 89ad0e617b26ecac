# kubeadm only writes the certificates and kubeconfigs.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v${KUBERNETES_VERSION}
certificatesDir: ${STATE}/pki
encryptionAlgorithm: ECDSA-P256 # RSA keys take seconds to make
networking:
  serviceSubnet: ${SERVICE_RANGE}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: ${NODE_ADDRESS}
nodeRegistration:
  name: ${NODE_NAME}
  criSocket: unix:///run/containerd/containerd.sock
