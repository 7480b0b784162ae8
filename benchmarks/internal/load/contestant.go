package load

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/manifests"
	"github.com/tiphys-io/tiphys/workflow"
)

// readCRDs returns the CRDs that the contestant runs on.
func readCRDs(spec *Spec) ([][]byte, error) {
	if spec.Contestant != report.Argo {
		return manifests.CRDs()
	}
	dir := os.DirFS(spec.ArgoCRDs)
	files, err := fs.Glob(dir, "*.yaml")
	docs := make([][]byte, len(files))
	for i := 0; i < len(files) && err == nil; i++ {
		docs[i], err = fs.ReadFile(dir, files[i])
	}
	return docs, err
}

// allowArgosPods lets Argo's wait containers and its agent report.
func allowArgosPods(ctx context.Context, c *rig.Client) error {
	meta := metav1.ObjectMeta{Name: "executor"}
	base := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + c.Namespace
	_, err := c.Write(ctx, http.MethodPost, base+"/roles", &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{workflow.GroupVersion.Group}, Resources: []string{"workflowtaskresults"},
		Verbs: []string{"create", "patch"},
	}, {
		APIGroups: []string{workflow.GroupVersion.Group}, Resources: []string{"workflowtasksets", "workflowtasksets/status"},
		Verbs: []string{"list", "watch", "patch"},
	}}})
	if err := errors.Join(err, makeToken(ctx, c)); err != nil {
		return err
	}
	_, err = c.Write(ctx, http.MethodPost, base+"/rolebindings", &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "default", Namespace: c.Namespace}},
	})
	return err
}

// disabled is in flow style because Argo reads a one-line value in place, after its key.
const disabled = "{enabled: false}"

// untuned reports whether the contestant runs at its default settings.
func (s *Spec) untuned() bool { return s.Contestant == report.Tiphys && s.scenario.atDefaults }

// probed reports whether the contestant serves Tiphys's metrics and profiles.
func (s *Spec) probed() bool { return s.Contestant == report.Tiphys && !s.scenario.Local }

func controllerConfig(spec *Spec) map[string]string {
	if spec.untuned() {
		return nil
	}
	config := map[string]string{"nodeEvents": disabled, "workflowEvents": disabled}
	if spec.Contestant == report.Argo {
		config["metricsConfig"] = disabled // Nothing reads them, and their port is fixed.
	}
	return config
}

func controllerCommand(spec *Spec, namespace string, fail func(error)) rig.Command {
	args := []string{"-n", namespace, "--kubeconfig", spec.Kubeconfig}
	env := []string{"LEADER_ELECTION_DISABLE=" + strconv.FormatBool(!spec.scenario.restarts)}
	if spec.SharedCluster {
		args = append(args, "--namespaced", "--managed-namespace", namespace)
	}
	if !spec.untuned() {
		args = append(args, "--loglevel", "warn", "--qps", strconv.Itoa(spec.QPS), "--burst", strconv.Itoa(spec.Burst),
			"--workflow-workers", strconv.Itoa(cmp.Or(spec.scenario.workers, spec.WorkflowWorkers)),
			"--pod-cleanup-workers", strconv.Itoa(spec.PodCleanupWorkers))
	}
	if spec.Contestant == report.Argo {
		if spec.ArgoExecutorImage != "" {
			args = append(args, "--executor-image", spec.ArgoExecutorImage)
		}
		env = append(env, "ARGO_POD_STATUS_CAPTURE_FINALIZER=true", "DEFAULT_REQUEUE_TIME="+spec.RequeueTime,
			"ARGO_AGENT_CPU_LIMIT=2", "ARGO_AGENT_TASK_WORKERS=256") // its agent gets what ours has
		return rig.Command{Program: spec.Argo, Args: args, Env: env, Fail: fail}
	}
	if spec.ExecutorImage != "" {
		args = append(args, "--executor-image", spec.ExecutorImage)
	}
	if spec.ProfileDir != "" {
		args = append(args, "--pprof")
	}
	return rig.Command{Program: spec.Tiphys, Args: append(args, spec.TiphysArgs...), Env: env, Probed: true, Fail: fail}
}
