"""A test double of what Kubernetes runs on nodes: the scheduler, the kubelet, the container runtime
and DNS. A container is a process of Cairn's build, with the pod's own network, variables and
volumes, as the user 7411 without capabilities, and with a read-only root. The double
enforces no limits on resources."""

import base64
import contextlib
import http.client
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from control_plane import PATIENCE_S, PORT
from servers import BUILD, wait_until

USER = 7411


def project(folder, files, mode):
    """Replaces all the files at once, through a link, as the kubelet does."""
    if all(
        (folder / name).exists() and (folder / name).read_bytes() == files[name] for name in files
    ):
        return
    version = Path(tempfile.mkdtemp(dir=folder))
    for name, content in files.items():
        (version / name).write_bytes(content)
        (version / name).chmod(mode)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, kubelet, manifest, node):
        self.kubelet, self.spec, self.node = kubelet, manifest["spec"], node
        self.name = manifest["metadata"]["name"]
        self.path = f"{kubelet.prefix}/pods/{self.name}"
        self.host = kubelet.switch.add_host()  # so a pod that is replaced has a new address
        self.folder = Path(tempfile.mkdtemp(dir=kubelet.folder))
        (self.container,) = self.spec["containers"]
        self.is_ready, self.hook, self.is_signalled = False, None, False
        self.refresh_volumes()
        for container in self.spec.get("initContainers", ()):
            assert self._start(container, container["command"], "log").wait() == 0, self.log()
        command = self.container["command"] + self.container["args"]
        self.process = self._start(self.container, command, "log")

    def log(self, name="log"):
        return (self.folder / name).read_text()

    def refresh_volumes(self):
        api, prefix, self.volumes = self.kubelet.api, self.kubelet.prefix, {}
        for volume in self.spec["volumes"]:
            folder = self.folder / volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                folder = self.kubelet.folder / claim["claimName"]
            elif on_host := volume.get("hostPath"):
                folder = self.kubelet.on_node(self.node, on_host["path"])
            is_new = not folder.exists()
            folder.mkdir(parents=True, exist_ok=True)
            self.volumes[volume["name"]] = folder
            if secret := volume.get("secret"):
                data = api.call("GET", f"{prefix}/secrets/{secret['secretName']}")["data"]
                files = {one["path"]: base64.b64decode(data[one["key"]]) for one in secret["items"]}
                project(folder, files, secret["defaultMode"])
            elif texts := volume.get("configMap"):
                data = api.call("GET", f"{prefix}/configmaps/{texts['name']}")["data"]
                files = {name: text.encode() for name, text in data.items()}
                project(folder, files, texts["defaultMode"])
            elif "projected" in volume and is_new:
                account = f"{prefix}/serviceaccounts/{self.spec['serviceAccountName']}"
                files = {
                    "token": api.call("POST", f"{account}/token", {"spec": {}})["status"]["token"],
                    "namespace": self.kubelet.namespace,
                    "ca.crt": Path(api.authority).read_text(),
                }
                project(folder, {name: text.encode() for name, text in files.items()}, 0o640)

    def _variables(self, container):
        fields = {"metadata.name": self.name, "status.podIP": self.host.ip}
        variables = {
            "PATH": f"{BUILD / 'bin'}:/usr/bin:/bin",
            "CAIRN_SERVER_CONFIG": "/the/image's/config/file",
            "KUBERNETES_SERVICE_HOST": self.kubelet.api.ip,
            "KUBERNETES_SERVICE_PORT": str(PORT),
            "RESOLV_MULTI": "on",
        }
        for one in container.get("env", ()):
            variables[one["name"]] = (
                fields[one["valueFrom"]["fieldRef"]["fieldPath"]]
                if "valueFrom" in one
                else expand(one.get("value", ""), variables)
            )
        return variables

    def _start(self, container, command, log_name):
        script = ["mount -t tmpfs none /run", "mount -t tmpfs none /var/lib"]
        for mount in container["volumeMounts"]:
            source, target = self.volumes[mount["name"]], mount["mountPath"]
            mode = "ro" if mount.get("readOnly") else "rw"
            script.append(shlex.join(["mount", "--mkdir", f"-obind,{mode}", str(source), target]))
        script += [f"mount -o remount,bind,ro {path}" for path in ("/run", "/var/lib", "/")]
        script.append(f'cd / && exec unshare --map-user={USER} --map-group={USER} "$@"')
        variables = self._variables(container)
        words = [expand(word, variables) for word in command]
        with (self.folder / log_name).open("w") as log:
            return subprocess.Popen(
                [
                    *self.host.prefix,
                    "unshare",
                    "--mount",
                    "sh",
                    "-ec",
                    "\n".join(script),
                    "-",
                    *words,
                ],
                env=variables,
                stdout=log,
                stderr=log,
            )

    def execute(self, *command):
        """As `kubectl exec`."""
        status = self._start(self.container, command, "output").wait(PATIENCE_S)
        assert status == 0, self.log("output")
        return self.log("output")

    def fetch(self, port, path, headers=None):
        """`port` is a number or a name."""
        numbers = {one["name"]: one["containerPort"] for one in self.container["ports"]}
        connection = http.client.HTTPConnection(self.host.ip, numbers.get(port, port))
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request("GET", path, headers=headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        return None, ""

    def passes(self, probe):
        target = self.container[probe]["httpGet"]
        return self.fetch(target["port"], target["path"])[0] == 200

    def report_status(self):
        assert self.process.poll() is None, self.log()
        self.is_ready = self.passes("readinessProbe")
        status = {
            "phase": "Running",
            "podIP": self.host.ip,
            "podIPs": [{"ip": self.host.ip}],
            "conditions": [{"type": "Ready", "status": str(self.is_ready)}],
        }
        self.kubelet.api.call("PATCH", f"{self.path}/status", {"status": status})

    def terminate(self):
        """Takes the next step of a graceful stop, and returns whether the pod has ended."""
        if "lifecycle" in self.container:
            command = self.container["lifecycle"]["preStop"]["exec"]["command"]
            self.hook = self.hook or self._start(self.container, command, "hook")
            if self.hook.poll() is None:
                return False
            assert self.hook.returncode == 0, self.log("hook")
        if not self.is_signalled:
            self.is_signalled = True
            self.process.terminate()
        assert self.process.poll() in (None, 0), self.log()
        return self.process.poll() == 0

    def close(self):
        for process in filter(None, (self.process, self.hook)):
            process.kill()
            process.wait()
        self.host.configure("link set eth0 down")  # a pod that has gone answers nothing


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)


class KubeletDouble:
    """It serves one namespace, and acts only within `until()`."""

    def __init__(self, api, switch, namespace, folder, hosts_file):
        self.api, self.switch, self.namespace, self.folder = api, switch, namespace, folder
        self.prefix = f"/api/v1/namespaces/{namespace}"
        self._hosts_file = hosts_file
        self._pods = {}  # by uid
        self.ended = []

    @property
    def pods(self):
        return sorted(self._pods.values(), key=lambda pod: pod.name)

    def on_node(self, node, path):
        return self.folder / node / path.lstrip("/")

    def until(self, condition, what):
        return wait_until(lambda: self._step() or condition(), what, PATIENCE_S)

    def settle(self, count, ended=None):
        """Waits for so many ready pods, which DNS names, and for so many that have ended."""

        def is_settled():
            named = {line.split()[0] for line in self._hosts_file.read_text().strip().splitlines()}
            ready = {pod.host.ip for pod in self.pods if pod.is_ready and not pod.hook}
            has_ended = ended in (None, len(self.ended))
            return has_ended and len(self.pods) == len(ready) == count and named == ready

        self.until(is_settled, f"{count} pods are ready")

    def _step(self):
        time.sleep(0.05)
        for manifest in self.api.items(f"{self.prefix}/pods"):
            uid = manifest["metadata"]["uid"]
            pod = self._pods[uid] = self._pods.get(uid) or self._schedule(manifest)
            if "deletionTimestamp" in manifest["metadata"] and pod.terminate():
                self.ended.append(self._pods.pop(uid))
                pod.close()
                self.api.call("DELETE", pod.path, {"gracePeriodSeconds": 0})
            elif not pod.is_ready:
                pod.report_status()
        self._publish_names()

    def _schedule(self, manifest):
        node = "first"
        if affinity := manifest["spec"]["affinity"].get("nodeAffinity"):  # as a DaemonSet's pod has
            (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"][
                "nodeSelectorTerms"
            ]
            node = term["matchFields"][0]["values"][0]
        pod = Pod(self, manifest, node)
        binding = {"metadata": {"name": pod.name}, "target": {"name": node}}
        self.api.call("POST", f"{pod.path}/binding", binding)
        return pod

    def _publish_names(self):
        """DNS answers with the endpoints that the real controller calls ready."""
        lines = []
        for one in self.api.items(
            f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices"
        ):
            service = (
                f"{one['metadata']['labels']['kubernetes.io/service-name']}.{self.namespace}.svc"
            )
            for endpoint in one["endpoints"] or ():
                if endpoint["conditions"]["ready"]:
                    names = service, f"{endpoint['targetRef']['name']}.{service}"
                    lines += [f"{endpoint['addresses'][0]} {name}\n" for name in names]
        old = self._hosts_file.read_text()
        if (text := "".join(sorted(lines)).ljust(len(old), "\n")) != old:
            with self._hosts_file.open("r+") as file:  # so that no reader finds it empty
                file.write(text)

    def close(self):
        for pod in self.pods:
            pod.close()
