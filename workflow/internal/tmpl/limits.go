package tmpl

import (
	"fmt"
	"reflect"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// Limits count work and not time, so that a result never depends on the machine's load.
const (
	// maxTotalSize bounds the bytes that one ExpandAll or ExpandJSON produces.
	maxTotalSize = 16 << 20
	// maxTagDepth is how deeply plain tags nest. Deeper ones leave the outermost as text.
	maxTagDepth = 4
	// maxUnclosed bounds the "{{=" with no end in one text, since each costs a scan of the rest.
	maxUnclosed = 16

	// maxExpressionLength and maxExpressionNodes bound an expression's bytes and syntax tree.
	maxExpressionLength = 64 << 10
	maxExpressionNodes  = 5_000
	// maxExpressionDepth bounds open brackets, for which the parser recurses but makes no node.
	maxExpressionDepth = 1_000
	// maxElements is the VM's memory limit: the elements of all ranges, lists and maps it builds.
	maxElements = 1_000_000
	// maxIterations bounds the calls of predicates, such as those of map and filter.
	maxIterations = 1_000_000
	// maxWork bounds all that the expressions of one call read and write, as weight:
	// a byte weighs 1, and a member of a list or map elementWeight more than its contents.
	maxWork       = 128 << 20
	elementWeight = 16
	// maxValueWeight and maxValueDepth bound a list or map. A string has workflow.MaxValueSize.
	maxValueWeight = 32 << 20
	maxValueDepth  = 200
	// maxPatternLength bounds a regular expression or a JSONPath.
	maxPatternLength = 4 << 10

	// maxWhenLength, maxWhenTokens and maxWhenDepth bound a condition after substitution.
	maxWhenLength = 1 << 20
	maxWhenTokens = 2_000
	maxWhenDepth  = 100
)

var (
	errValueSize  = fmt.Errorf("a string is longer than the limit of %d MiB", workflow.MaxValueSize>>20)
	errTotalSize  = fmt.Errorf("substitution produces more than the limit of %d MiB in all", maxTotalSize>>20)
	errWeight     = fmt.Errorf("a value is larger than the limit of %d MiB", maxValueWeight>>20)
	errDepth      = fmt.Errorf("a value is nested deeper than the limit of %d", maxValueDepth)
	errWork       = fmt.Errorf("evaluation costs more than the limit of %d Mi steps", maxWork>>20)
	errIterations = fmt.Errorf("evaluation iterates more than the limit of %d times", maxIterations)
)

// A meter counts what one call into the package has spent. Amounts are floats so that
// products of hostile numbers cannot wrap around.
type meter struct {
	work       float64
	iterations int
	env        *Env
}

func (m *meter) charge(work float64) error {
	work = max(work, 0)
	m.work += work
	err := m.env.spend(work)
	if m.work > maxWork {
		return errWork
	}
	return err
}

// reserve pays for a value before it is built.
func (m *meter) reserve(weight float64) error {
	if weight > maxValueWeight {
		return errWeight
	}
	return m.charge(weight)
}

// pay charges for reading all of each value.
func (m *meter) pay(values ...any) error {
	for _, v := range values {
		weight, err := weigh(v)
		if err != nil {
			return err
		}
		if err := m.charge(weight); err != nil {
			return err
		}
	}
	return nil
}

// weigh measures v as if it were written out: a shared part counts each time it is reached.
// It stops at the first limit, so cycles and exponential sharing are cheap to refuse.
func weigh(v any) (float64, error) {
	var s weigher
	s.add(v, 0)
	return float64(s.weight), s.err
}

type weigher struct {
	weight int
	err    error
}

// add reports whether the weight is still within the limits.
func (s *weigher) add(v any, depth int) bool {
	s.weight += elementWeight + 2*depth // pretty JSON indents by depth
	switch v := v.(type) {
	case nil, bool, int, int64, float64:
	case string:
		s.weight += len(v)
		if len(v) > workflow.MaxValueSize {
			s.err = errValueSize
		}
	default:
		if depth > maxValueDepth {
			s.err = errDepth
			return false
		}
		s.addMembers(v, depth+1)
	}
	if s.err == nil && s.weight > maxValueWeight {
		s.err = errWeight
	}
	return s.err == nil
}

func (s *weigher) addMembers(v any, depth int) {
	switch v := v.(type) {
	case []any:
		for i := 0; i < len(v) && s.add(v[i], depth); {
			i++
		}
		return
	case map[string]any:
		for key, member := range v {
			s.weight += elementWeight + len(key)
			if !s.add(member, depth) {
				break
			}
		}
		return
	}
	switch v := reflect.ValueOf(v); v.Kind() {
	case reflect.String:
		s.weight += v.Len()
	case reflect.Slice:
		for i := 0; i < v.Len() && s.add(v.Index(i).Interface(), depth); {
			i++
		}
	case reflect.Map:
		for key, member := range v.Seq2() {
			if !s.add(key.Interface(), depth) || !s.add(member.Interface(), depth) {
				break
			}
		}
	}
}

const (
	// maxCost is 64 calls that each do all that one may.
	maxCost = 64 * maxWork
	// parseWeight is the work of parsing a byte, and a plain tag copies copyShare bytes for the work of one.
	parseWeight, copyShare = 16, 8
	// iterationWeight is the work of calling a predicate, about a microsecond. One call's iterations have a limit of their own.
	iterationWeight = 256
)

// ErrCostLimit is the error of every call once its Env is over the limit.
var ErrCostLimit = fmt.Errorf("tags, expressions and conditions together cost more than the limit of %d Gi steps", maxCost>>30)

// An Env is shared by many calls. It gives them the time, and limits their cost together,
// since a loop multiplies what one may cost. Nil sets no limit, and its time is zero.
type Env struct {
	// Now is what now() returns. No expression reads a clock.
	Now        time.Time
	cost       float64
	variations int
}

// Cost is what all calls so far have cost.
func (env *Env) Cost() float64 { return env.cost }

// Varies notes that something was read which may be different later, as the time is.
func (env *Env) Varies() { env.variations++ }

// Variations counts the calls of Varies.
func (env *Env) Variations() int { return env.variations }

// OverLimit reports whether a call has failed for its cost.
func (env *Env) OverLimit() bool { return env != nil && env.cost > maxCost }

func (env *Env) now() time.Time {
	if env == nil {
		return time.Time{}
	}
	env.Varies()
	return env.Now
}

func (env *Env) spend(work float64) error {
	if env == nil {
		return nil
	}
	env.cost += min(work, maxWork) // a call that asks for more is refused before it does the work
	if env.OverLimit() {
		return ErrCostLimit
	}
	return nil
}
