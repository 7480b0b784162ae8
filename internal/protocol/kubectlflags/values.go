package kubectlflags

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PatchTypes maps the values of mergeStrategy and of --type to the API's.
var PatchTypes = map[string]types.PatchType{
	"strategic": types.StrategicMergePatchType, "merge": types.MergePatchType, "json": types.JSONPatchType,
}

var (
	dryRuns     = map[string][]string{"none": nil, "server": {metav1.DryRunAll}}
	validations = map[string]string{
		"strict": metav1.FieldValidationStrict, "true": metav1.FieldValidationStrict,
		"warn":   metav1.FieldValidationWarn,
		"ignore": metav1.FieldValidationIgnore, "false": metav1.FieldValidationIgnore,
	}
	cascades = map[string]metav1.DeletionPropagation{
		"background": metav1.DeletePropagationBackground, "true": metav1.DeletePropagationBackground,
		"foreground": metav1.DeletePropagationForeground,
		"orphan":     metav1.DeletePropagationOrphan, "false": metav1.DeletePropagationOrphan,
	}
)

// choice defines a flag with a fixed set of values. Without a value it means bare, if that is set.
func choice[T any](set *pflag.FlagSet, name, bare string, target *T, values map[string]T) {
	set.Func(name, "", func(text string) error {
		value, ok := values[text]
		if !ok {
			return fmt.Errorf("want one of %s", strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		}
		*target = value
		return nil
	})
	set.Lookup(name).NoOptDefVal = bare
}

// Object is a type of resource as the user wrote it, and a name unless the type's objects are to be listed.
type Object struct{ Resource, Name string }

// parseObjects reads "TYPE/NAME ..." or "TYPE[,TYPE] [NAME ...]".
func parseObjects(args []string) ([]Object, error) {
	if len(args) == 0 {
		return nil, nil
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "/") }) {
		return parsePairs(args)
	}
	// An empty name is most often a parameter with no value, and must not come to mean every object.
	if i := slices.Index(args, ""); i >= 0 {
		return nil, fmt.Errorf("argument %d is empty", i+1)
	}
	var objects []Object
	for resource := range strings.SplitSeq(args[0], ",") {
		if resource == "" {
			return nil, fmt.Errorf("the argument %q has an empty type", args[0])
		}
		if len(args) == 1 {
			objects = append(objects, Object{Resource: resource})
		}
		for _, name := range args[1:] {
			objects = append(objects, Object{resource, name})
		}
	}
	return objects, nil
}

func parsePairs(args []string) ([]Object, error) {
	var objects []Object
	for _, arg := range args {
		resource, name, _ := strings.Cut(arg, "/")
		if resource == "" || name == "" || strings.Contains(name, "/") {
			return nil, fmt.Errorf("the argument %q is not TYPE/NAME, which all must be if one has a slash", arg)
		}
		objects = append(objects, Object{resource, name})
	}
	return objects, nil
}
