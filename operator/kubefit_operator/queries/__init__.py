"""Reads the kubeconfig's cluster for the command line. The running operator uses none of this.

`model_status` is behind `kubefit status`, and `cluster_offers` is behind `kubefit plan -f`.
"""
