"""plainserve render: checks manifests with no cluster, and prints what they would become."""
