package preflight

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

// defaultNamespace is where Argo's manifests put it.
const defaultNamespace = "argo"

// carriedFlags mean the same to Tiphys. ignoredFlags says why it has no use for others.
var (
	carriedFlags = []string{
		"configmap", "managed-namespace", "executor-image-pull-policy", "loglevel", "log-format",
		"workflow-workers", "pod-cleanup-workers", "qps", "burst", "executor-plugins", "workflow-level-executor-plugins",
	}
	ignoredFlags = map[string]string{
		"executor-image":           "Tiphys has executor images of its own",
		"gloglevel":                "--loglevel covers all logging",
		"workflow-archive-workers": "--pod-cleanup-workers sets the workers of every background queue",
	}
)

// carriedVariables mean the same to Tiphys. ignoredVariables count only in Argo's own Deployment.
var (
	carriedVariables = []string{
		"TRANSIENT_ERROR_PATTERN", "TZ", "ARGO_PPROF", "ALWAYS_OFFLOAD_NODE_STATUS", "ARGO_ARTIFACT_GC_ENABLED",
		"ARGO_PROGRESS_FILE_TICK_DURATION", "ARGO_PROGRESS_PATCH_TICK_DURATION",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	}
	ignoredVariables = map[string]string{
		argoinstall.ElectionVariable:     "Tiphys elects a leader, and does nothing until this Deployment's pods have gone",
		"LEADER_ELECTION_LEASE_DURATION": "its flag is --lease-duration",
	}
)

// An argoDeployment is a Deployment of Argo's controller.
type argoDeployment struct {
	*argoinstall.Install
	deployment *appsv1.Deployment
	document   *manifestfile.Document
}

func (a argoDeployment) String() string { return a.deployment.Namespace + "/" + a.deployment.Name }

// decodeArgo returns nil for any other document.
func decodeArgo(d *manifestfile.Document, configMaps func(namespace string) argoinstall.ConfigMaps) *argoDeployment {
	deployment := &appsv1.Deployment{}
	if d.Kind != deployments.kind || json.Unmarshal(d.JSON, deployment) != nil {
		return nil
	}
	deployment.Namespace = cmp.Or(deployment.Namespace, defaultNamespace)
	install := argoinstall.Read(deployment.Namespace, &deployment.Spec.Template.Spec, configMaps(deployment.Namespace))
	if install == nil {
		return nil
	}
	return &argoDeployment{Install: install, deployment: deployment, document: d}
}

// chooseDeployment picks the Deployment that the options name, checks it, and completes the options from it.
func (s *checker) chooseDeployment(found []*argoDeployment) error {
	matching := slices.DeleteFunc(slices.Clone(found), func(a *argoDeployment) bool {
		return s.Deployment != "" && a.deployment.Name != s.Deployment ||
			s.Namespace != "" && a.Home() != s.Namespace || s.ConfigMap != "" && a.ConfigMap() != s.ConfigMap
	})
	standard := slices.DeleteFunc(slices.Clone(matching), func(a *argoDeployment) bool {
		return a.Home() != defaultNamespace || a.ConfigMap() != argoinstall.DefaultConfigMap
	})
	switch {
	case len(matching) == 1:
		s.argo = matching[0]
	case len(standard) == 1:
		s.argo = standard[0]
	case len(matching) > 1:
		return fmt.Errorf("several Deployments run Argo's controller, %v: choose one with --controller-namespace or --deployment",
			matching)
	case s.Deployment != "":
		return fmt.Errorf("--deployment: found no Deployment %q that runs Argo's controller", s.Deployment)
	}
	for _, other := range found {
		if other != s.argo {
			s.report(Finding{Warning: true, Problem: other.document.Problem("",
				"not checked: it runs Argo's controller with the config map %s/%s; "+
					"Tiphys leaves alone any workflow that it can act on",
				other.Home(), other.ConfigMap())})
		}
	}
	if s.argo != nil {
		s.Namespace, s.ConfigMap = s.argo.Home(), s.argo.ConfigMap()
		s.checkInstall()
	}
	s.Namespace = cmp.Or(s.Namespace, defaultNamespace)
	s.ConfigMap = cmp.Or(s.ConfigMap, argoinstall.DefaultConfigMap)
	return nil
}

// checkInstall copies the flags and variables that Tiphys also has into the plan, and reports each of the others.
func (s *checker) checkInstall() {
	s.Plan = &Plan{Deployment: s.argo.deployment, Namespace: s.Namespace, Release: releaseOf(s.argo.deployment)}
	var problems, warnings manifestfile.Problems
	if s.Plan.Release != nil {
		warnings = s.checkRelease()
	} else {
		flagProblems, flagWarnings := s.checkFlags()
		problems, warnings = s.checkVariables()
		problems, warnings = append(flagProblems, problems...), append(flagWarnings, warnings...)
	}
	if len(s.Waived) > 0 {
		s.Plan.Args = append(s.Plan.Args, "--waive-config-keys="+strings.Join(s.Waived, ","))
	}
	s.record(s.argo.document, problems, warnings)
}

func (s *checker) checkFlags() (problems, warnings manifestfile.Problems) {
	a := s.argo
	for _, name := range slices.Sorted(maps.Keys(a.Flags)) {
		value := a.Flags[name]
		carried := slices.Contains(carriedFlags, name)
		switch {
		case value.Unknown && (carried || name == "namespace" || name == "namespaced"):
			problems = append(problems, a.document.Problem("",
				"the value of --%s cannot be read; set it in Tiphys's Deployment yourself", name))
		case name == "namespace": // Tiphys is installed in that namespace.
		case name == "namespaced":
			if a.Enabled(name) {
				s.Plan.Args = append(s.Plan.Args, "--namespaced")
			}
		case name == "managed-namespace" && !a.Enabled("namespaced"):
			warnings = append(warnings, a.document.Problem("",
				"Tiphys ignores the flag --%s: as in Argo, it needs --namespaced", name))
		case carried:
			s.Plan.Args = append(s.Plan.Args, "--"+name+"="+literal(value.Text))
		default:
			warnings = append(warnings, a.document.Problem("",
				"Tiphys ignores the flag --%s%s", name, because(ignoredFlags[name])))
		}
	}
	return problems, warnings
}

func (s *checker) checkVariables() (problems, warnings manifestfile.Problems) {
	a := s.argo
	for _, name := range slices.Sorted(maps.Keys(a.Variables)) {
		value := a.Variables[name]
		carried := slices.Contains(carriedVariables, name)
		switch {
		case name == "LEADER_ELECTION_IDENTITY": // each replica of Tiphys names itself
		case carried && value.Unknown && (value.From == nil || a.Namespace != s.Namespace):
			problems = append(problems, a.document.Problem("",
				"the value of %s cannot be read; set it in Tiphys's Deployment yourself", name))
		case carried:
			s.Plan.Env = append(s.Plan.Env, corev1.EnvVar{Name: name, Value: literal(value.Text), ValueFrom: value.From})
		default:
			warnings = append(warnings, a.document.Problem("",
				"Tiphys ignores the variable %s%s", name, because(cmp.Or(ignoredVariables[name], argoinstall.IgnoredVariables[name]))))
		}
	}
	return problems, append(warnings, s.checkUnread()...)
}

func (s *checker) checkUnread() (warnings manifestfile.Problems) {
	for _, unread := range s.argo.Unread {
		warnings = append(warnings, s.argo.document.Problem("", "not checked: the variables from %s", unread))
	}
	return warnings
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

// literal protects text from the kubelet's expansion of $(NAME) and $$.
func literal(text string) string {
	return strings.NewReplacer("$$", "$$$$", "$(", "$$(").Replace(text)
}

// applyNamespaced limits the check to one namespace if Argo's controller runs with --namespaced.
func (s *checker) applyNamespaced() {
	if s.argo != nil && s.argo.Enabled("namespaced") {
		s.config.Namespace = s.argo.Scope(nil).Namespace
	}
}
