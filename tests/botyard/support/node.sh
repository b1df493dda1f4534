#!/bin/sh
# Makes a test's host the only node of a cluster, and starts the cluster's controllers and scheduler.
# The Kubernetes programs and a `kubeconfig` must be beside this script. $REGISTRY is the registry that
# holds the pods' images.
set -eu
cd "$(dirname "$0")"
data=/var/lib/containers socket=/run/cri/containerd.sock

# The kubelet would change kernel settings and read the kernel's log. The test shares the kernel with
# the real machine, so the kubelet gets dummy files.
ln -s /dev/null /dev/kmsg
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  copy=$(mktemp)
  cat /proc/sys/$setting >"$copy"
  mount --bind "$copy" /proc/sys/$setting
done

mkdir -p /etc/cni/net.d /etc/registries/"$REGISTRY"
cat >/etc/cni/net.d/pods.conf <<END
{"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipMasq": true,
 "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
END
echo "[host.'http://$REGISTRY']" >/etc/registries/"$REGISTRY"/hosts.toml
cat >/etc/cri.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "/etc/registries"
END
containerd --config /etc/cri.toml --address $socket --root $data/cri --state /run/cri &
tar -c -C /usr/bin catatonit | docker import --change 'ENTRYPOINT ["/catatonit", "-P"]' - localhost/pause:1
until [ -S $socket ]; do sleep 0.1; done
docker save localhost/pause:1 | ctr --address $socket --namespace k8s.io image import -

# The kubelet pulls images with the registry logins in the config.json of its root directory.
mkdir -p $data/kubelet
cp config.json $data/kubelet
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$socket
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
END
./kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &
./kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &
exec ./kubelet --kubeconfig kubeconfig --config /etc/kubelet.yaml --root-dir $data/kubelet
