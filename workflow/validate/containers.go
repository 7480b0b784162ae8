package validate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// checkContainers checks a template whose pod runs the user's containers.
func (c *checker) checkContainers(t *template) {
	switch {
	case t.Container != nil && t.Container.Image == "":
		c.add(t.path+".container.image", "is required")
	case t.Script != nil && t.Script.Image == "":
		c.add(t.path+".script.image", "is required")
	}
	if t.ContainerSet == nil && len(t.InitContainers)+len(t.Sidecars) == 0 {
		return
	}
	c.graded(atRunTime, func() { c.checkOtherContainers(t) })
}

func (c *checker) checkOtherContainers(t *template) {
	taken := map[string]string{}
	if t.ContainerSet != nil {
		c.checkContainerSet(t, taken)
	} else {
		taken[workflow.MainContainer] = "the step's own container"
	}
	for i := range t.InitContainers {
		c.checkContainer(t, index(t.path+".initContainers", i), &t.InitContainers[i].Container, taken, steppod.ReservedInitNames)
	}
	for i := range t.Sidecars {
		c.checkContainer(t, index(t.path+".sidecars", i), &t.Sidecars[i].Container, taken, steppod.ReservedNames)
	}
}

// checkContainer checks a container that has a name of its own, and adds that to taken.
func (c *checker) checkContainer(t *template, path string, container *corev1.Container, taken map[string]string, reserved []string) {
	switch name := container.Name; {
	case name == "":
		c.add(path+".name", "is required")
	case taken[name] != "":
		c.add(path+".name", "%q is also the name of %s", name, taken[name])
	case slices.Contains(reserved, name):
		c.add(path+".name", "%q is the name of a container that the controller adds; choose another", name)
	case !tmpl.HasTag(name) && len(validation.IsDNS1123Label(name)) > 0:
		c.add(path+".name", "%q is not a valid name: use at most 63 lower-case letters and digits, with '-' between them", name)
	default:
		taken[name] = path
	}
	if container.Image == "" && t.PodSpecPatch == "" && c.spec.PodSpecPatch == "" {
		c.add(path+".image", "is required")
	}
}

func (c *checker) checkContainerSet(t *template, taken map[string]string) {
	set, path := t.ContainerSet, t.path+".containerSet"
	if n := len(set.Containers); n == 0 || n > steppod.MaxMembers {
		c.add(path+".containers", "has %d containers; a set takes from 1 to %d", n, steppod.MaxMembers)
		return
	}
	for i := range set.Containers {
		c.checkContainer(t, index(path+".containers", i), &set.Containers[i].Container, taken, steppod.ReservedNames)
	}
	if !t.setMayHaveMain() && len(t.Inputs.Artifacts)+len(t.Outputs.Parameters)+len(t.Outputs.Artifacts) > 0 {
		c.add(path+".containers", "needs a container named %q, which has the template's input artifacts and outputs", workflow.MainContainer)
	}
	if retry := set.RetryStrategy; retry != nil {
		c.checkCount(path, "retryStrategy.retries", retry.Retries)
		c.checkUnitDuration(path, "retryStrategy.duration", retry.Duration)
	}
	c.checkSetOrder(path+".containers", set.Containers)
}

func (t *template) setMayHaveMain() bool {
	return slices.ContainsFunc(t.ContainerSet.Containers, func(member workflow.SetContainer) bool {
		return member.Name == workflow.MainContainer || tmpl.HasTag(member.Name)
	})
}

func (c *checker) checkSetOrder(path string, members []workflow.SetContainer) {
	positions, dynamic := make(map[string]int, len(members)), false
	for i := range members {
		positions[members[i].Name] = i
		dynamic = dynamic || tmpl.HasTag(members[i].Name)
	}
	edges := make([][]int, len(members))
	for i := range members {
		for j, name := range members[i].Dependencies {
			if position, ok := positions[name]; ok {
				edges[i] = append(edges[i], position)
			} else if !dynamic && !tmpl.HasTag(name) {
				c.add(index(index(path, i)+".dependencies", j), "the set has no container %q%s", name, c.hint(name, maps.Keys(positions)))
			}
		}
	}
	if _, cycle := sortTasks(edges); cycle != nil {
		names := make([]string, len(cycle))
		for i, position := range cycle {
			names[i] = members[position].Name
		}
		c.add(index(path, cycle[0]), "dependency cycle: %s", strings.Join(names, " -> "))
	}
}
