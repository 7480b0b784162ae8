// Package kubectlflags reads the flags of a resource step, which are written as for kubectl.
// It does no I/O, so that a workflow can be checked without a cluster.
package kubectlflags

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// The actions of a resource step.
const (
	Get     = "get"
	Create  = "create"
	Apply   = "apply"
	Delete  = "delete"
	Replace = "replace"
	Patch   = "patch"
)

var actions = []string{Get, Create, Apply, Delete, Replace, Patch}

// Flags holds a step's flags, with kubectl's defaults for the rest.
type Flags struct {
	// Objects are those that the arguments name.
	Objects       []Object
	Namespace     string
	AllNamespaces bool
	Selector      labels.Selector
	FieldSelector string
	All           bool
	Subresource   string

	// DryRun and Validation are values for the API's options of those names.
	DryRun       []string
	Validation   string
	FieldManager string
	SaveConfig   bool

	ServerSide, ForceConflicts, Overwrite bool

	// PatchType is empty unless --type is given.
	PatchType types.PatchType
	Patch     string

	IgnoreNotFound, Wait, Force bool
	Cascade                     metav1.DeletionPropagation
	// GracePeriod is negative for the object's own.
	GracePeriod int64
	Timeout     time.Duration

	now bool
}

// Parse reads the flags of an action, and refuses by name those that it does not support.
func Parse(action string, args []string) (*Flags, error) {
	if !slices.Contains(actions, action) {
		return nil, fmt.Errorf("the action %q is not one of %s", action, strings.Join(actions, ", "))
	}
	f := &Flags{
		Selector: labels.Everything(), Validation: metav1.FieldValidationStrict, Cascade: metav1.DeletePropagationBackground,
	}
	set := f.define(action)
	if err := set.Parse(args); err != nil {
		return nil, explain(err, action, set)
	}
	var err error
	if f.Objects, err = parseObjects(set.Args()); err != nil {
		return nil, err
	}
	if err := f.check(action); err != nil {
		return nil, err
	}
	f.applyDefaults(action)
	return f, nil
}

func (f *Flags) define(action string) *pflag.FlagSet {
	set := pflag.NewFlagSet(action, pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	is := func(among ...string) bool { return slices.Contains(among, action) }

	set.StringVarP(&f.Namespace, "namespace", "n", "", "")
	set.StringP("output", "o", "", "") // A step's outputs are its parameters, so no format has any effect.
	if is(Get, Create, Apply, Delete) {
		set.FuncP("selector", "l", "", func(text string) (err error) {
			f.Selector, err = labels.Parse(text)
			return err
		})
	}
	if is(Get, Delete) {
		set.BoolVarP(&f.AllNamespaces, "all-namespaces", "A", false, "")
		set.BoolVar(&f.IgnoreNotFound, "ignore-not-found", action == Delete, "")
		set.Func("field-selector", "", func(text string) error {
			f.FieldSelector = text
			_, err := fields.ParseSelector(text)
			return err
		})
	}
	if is(Get, Apply, Replace, Patch) {
		set.StringVar(&f.Subresource, "subresource", "", "")
	}
	if !is(Get) {
		choice(set, "dry-run", "client", &f.DryRun, dryRuns)
	}
	if is(Create, Apply, Replace, Patch) {
		set.StringVar(&f.FieldManager, "field-manager", "", "")
	}
	if is(Create, Apply, Replace) {
		choice(set, "validate", "strict", &f.Validation, validations)
	}
	if is(Create, Replace) {
		set.BoolVar(&f.SaveConfig, "save-config", false, "")
	}
	if is(Delete, Replace) {
		choice(set, "cascade", "background", &f.Cascade, cascades)
		set.Int64Var(&f.GracePeriod, "grace-period", -1, "")
		set.BoolVar(&f.Force, "force", false, "")
		set.BoolVar(&f.Wait, "wait", true, "")
		set.DurationVar(&f.Timeout, "timeout", 0, "")
	}
	switch action {
	case Apply:
		set.BoolVar(&f.ServerSide, "server-side", false, "")
		set.BoolVar(&f.ForceConflicts, "force-conflicts", false, "")
		set.BoolVar(&f.Overwrite, "overwrite", true, "")
	case Patch:
		choice(set, "type", "", &f.PatchType, PatchTypes)
		set.StringVarP(&f.Patch, "patch", "p", "", "")
	case Delete:
		set.BoolVar(&f.All, "all", false, "")
		set.BoolVar(&f.now, "now", false, "")
	}
	return set
}

func explain(err error, action string, set *pflag.FlagSet) error {
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) && !errors.Is(err, pflag.ErrHelp) {
		return err
	}
	var names []string
	set.VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return fmt.Errorf("%w; %s supports %s", err, action, strings.Join(names, ", "))
}

// selects tells whether the flags choose objects by something other than their names.
func (f *Flags) selects() bool { return f.All || !f.Selector.Empty() || f.FieldSelector != "" }

func (f *Flags) check(action string) error {
	named := len(f.Objects) > 0 && f.Objects[0].Name != ""
	switch {
	case len(f.Objects) > 0 && (action == Create || action == Apply || action == Replace):
		return fmt.Errorf("%s takes its objects from the manifest, and does not support the argument %q",
			action, f.Objects[0].Resource)
	case named && (f.selects() || f.AllNamespaces):
		return errors.New("a name cannot be combined with a selector, --all or --all-namespaces")
	case len(f.Objects) == 0 && (f.All || f.AllNamespaces || f.FieldSelector != ""):
		return errors.New("--all, --all-namespaces and --field-selector need a resource type, as in [configmaps, --all]")
	case len(f.Objects) > 0 && !named && action == Patch:
		return fmt.Errorf("patch needs a name after %q", f.Objects[0].Resource)
	case len(f.Objects) > 0 && !named && action == Delete && !f.selects():
		return fmt.Errorf("delete needs a name, a selector or --all after %q", f.Objects[0].Resource)
	case len(f.Objects) > 0 && !named && f.Subresource != "":
		return errors.New("--subresource needs an object's name")
	case f.ForceConflicts && !f.ServerSide:
		return errors.New("--force-conflicts needs --server-side")
	case action == Apply && f.Subresource != "" && !f.ServerSide:
		return errors.New("--subresource needs --server-side")
	case action == Replace && f.Force && (f.Subresource != "" || f.DryRun != nil):
		return errors.New("--force cannot be combined with --subresource or --dry-run")
	case f.now && f.GracePeriod >= 0:
		return errors.New("--now cannot be combined with --grace-period")
	}
	return nil
}

// applyDefaults fills in the defaults that depend on other flags.
func (f *Flags) applyDefaults(action string) {
	switch {
	case f.now, f.GracePeriod == 0 && !f.Force:
		f.GracePeriod = 1 // Only --force may remove an object before its processes have ended.
	case f.GracePeriod < 0 && f.Force:
		f.GracePeriod = 0
	}
	// The managers have kubectl's names, so that fields that it wrote stay under the same owner.
	switch {
	case f.FieldManager != "":
	case f.ServerSide:
		f.FieldManager = "kubectl"
	case action == Apply:
		f.FieldManager = "kubectl-client-side-apply"
	default:
		f.FieldManager = "kubectl-" + action
	}
}
