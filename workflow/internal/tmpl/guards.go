package tmpl

import (
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
)

// A guard pays for the worst that a call can do. It reads a missing argument, or one of
// the wrong type, as zero and leaves the complaint to the function.
type guard func(m *meter, a arguments) error

// guards lists the functions whose cost is not proportional to their arguments.
// The entry for a Sprig function also covers its "must" variant.
var guards = map[string]guard{
	"repeat":       builds(func(a arguments) float64 { return a.size(0) * a.number(1) }),
	"sprig.repeat": builds(func(a arguments) float64 { return a.size(1) * a.number(0) }),

	"replace":       builds(func(a arguments) float64 { return a.count(0, 1) * a.size(2) }),
	"sprig.replace": builds(func(a arguments) float64 { return a.count(2, 0) * a.size(1) }),
	"join":          builds(func(a arguments) float64 { return a.size(0) * a.size(1) }),
	"sprig.join":    builds(func(a arguments) float64 { return a.size(0) * a.size(1) }),

	"split":           builds(func(a arguments) float64 { return a.count(0, 1) * elementWeight }),
	"splitAfter":      builds(func(a arguments) float64 { return a.count(0, 1) * elementWeight }),
	"sprig.splitList": builds(func(a arguments) float64 { return a.count(1, 0) * elementWeight }),
	"sprig.split":     builds(func(a arguments) float64 { return a.count(1, 0) * 8 * elementWeight }),
	"sprig.splitn":    builds(func(a arguments) float64 { return a.count(2, 0) * 8 * elementWeight }),

	"sprig.indent":   guardIndent,
	"sprig.nindent":  guardIndent,
	"sprig.wrapWith": builds(func(a arguments) float64 { return 2 * a.size(2) / max(a.number(0), 1) * a.size(1) }),

	"sprig.until":     guardSequence,
	"sprig.untilStep": func(m *meter, a arguments) error { return guardSequence(m, arguments{a.at(0), a.at(2), a.at(1)}) },
	"sprig.seq":       guardSequence,

	"sprig.randAlphaNum": guardRandom,
	"sprig.randAlpha":    guardRandom,
	"sprig.randAscii":    guardRandom,
	"sprig.randNumeric":  guardRandom,
	"sprig.randBytes":    guardRandom,

	// These compare every member or character of one argument with all of another.
	"uniq":          guardUnique,
	"sprig.uniq":    guardUnique,
	"sprig.without": costs(func(a arguments) float64 { return a.weight(0) * float64(len(a)) }),
	"trim":          guardTrim,
	"sprig.trimAll": guardTrim,
	"sprig.trimall": guardTrim,

	"sort":            guardSlow,
	"median":          guardSlow,
	"sprig.sortAlpha": guardSlow,
	"sprig.deepCopy":  guardSlow,

	// Sprig's float arithmetic is decimal, and each operand can add 300 digits.
	"sprig.addf": guardDecimal,
	"sprig.subf": guardDecimal,
	"sprig.mulf": guardDecimal,
	"sprig.divf": guardDecimal,

	"sprig.bcrypt":   guardPassword,
	"sprig.htpasswd": guardPassword,

	"sprig.semver":        guardVersion,
	"sprig.semverCompare": guardVersion,

	"date":                 guardZone,
	"timezone":             guardZone,
	"sprig.dateInZone":     guardZone,
	"sprig.date_in_zone":   guardZone,
	"sprig.htmlDateInZone": guardZone,

	"fromJSON":       guardJSON,
	"sprig.fromJson": guardJSON,

	"sprig.set":            guardMutation,
	"sprig.merge":          guardMutation,
	"sprig.mergeOverwrite": guardMutation,

	"sprig.regexMatch":             guardRegexp(0, 1),
	"sprig.regexFind":              guardRegexp(0, 1),
	"sprig.regexFindAll":           guardRegexpAll,
	"sprig.regexSplit":             guardRegexpAll,
	"sprig.regexReplaceAll":        guardRegexpAll,
	"sprig.regexReplaceAllLiteral": guardRegexpAll,
}

var (
	guardIndent  = builds(func(a arguments) float64 { return a.number(0) * float64(strings.Count(a.text(1), "\n")+2) })
	guardRandom  = builds(func(a arguments) float64 { return a.number(0) * 4 * elementWeight })
	guardUnique  = costs(func(a arguments) float64 { return a.size(0) * a.weight(0) / 4 })
	guardTrim    = costs(func(a arguments) float64 { return a.size(0) * a.size(1) / 8 })
	guardSlow    = costs(func(a arguments) float64 { return a.weight(0) * 16 })
	guardDecimal = costs(func(a arguments) float64 { return math.Pow(float64(len(a)), 2) * 256 })
	guardVersion = costs(func(a arguments) float64 { return math.Pow(64+a.size(0)+a.size(1), 2) })
	guardZone    = costs(func(arguments) float64 { return 2 << 10 })
	guardJSON    = costs(func(a arguments) float64 { return a.size(0) * 4 })
	// Hashing a password is slow by design, so one call may hash two.
	guardPassword = costs(func(arguments) float64 { return maxWork * 0.45 })
)

func builds(weight func(arguments) float64) guard {
	return func(m *meter, a arguments) error { return m.reserve(weight(a)) }
}

func costs(work func(arguments) float64) guard {
	return func(m *meter, a arguments) error { return m.charge(work(a)) }
}

// guardSequence takes the arguments of seq: last, or first and last, or first, step and last.
func guardSequence(m *meter, a arguments) error {
	for i := range a {
		// Sprig's loop never ends if its counter wraps around.
		if math.Abs(a.number(i)) > 1<<52 {
			return errors.New("a bound or step is beyond the limit of 2^52")
		}
	}
	span, step := a.number(len(a)-1), 1.0
	if len(a) > 1 {
		span -= a.number(0)
	}
	if len(a) == 3 {
		step = max(math.Abs(a.number(1)), 1)
	}
	return m.reserve(math.Abs(span) / step * 2 * elementWeight)
}

// guardMutation copies what is to be stored in the first argument. A map could otherwise
// come to hold itself, and merging that overflows the stack, which cannot be recovered.
func guardMutation(m *meter, a arguments) error {
	for i := 1; i < len(a); i++ {
		if err := m.charge(a.weight(i) * 8); err != nil {
			return err
		}
		a[i] = deepCopy(a[i])
	}
	return nil
}

func deepCopy(v any) any {
	switch v := v.(type) {
	case map[string]any:
		v = maps.Clone(v)
		for key, member := range v {
			v[key] = deepCopy(member)
		}
		return v
	case map[any]any:
		v = maps.Clone(v)
		for key, member := range v {
			v[key] = deepCopy(member)
		}
		return v
	case []any:
		v = slices.Clone(v)
		for i, member := range v {
			v[i] = deepCopy(member)
		}
		return v
	}
	return v
}

type arguments []any

func (a arguments) at(i int) any {
	if i < 0 || i >= len(a) {
		return nil
	}
	return a[i]
}

func (a arguments) text(i int) string {
	text, _ := a.at(i).(string)
	return text
}

func (a arguments) number(i int) float64 {
	switch v := reflect.ValueOf(a.at(i)); {
	case v.CanInt():
		return float64(v.Int())
	case v.CanUint():
		return float64(v.Uint())
	case v.CanFloat() && math.Abs(v.Float()) < math.Inf(1): // false for NaN, which no limit would ever stop
		return v.Float()
	}
	return 0
}

// size is the length of a string or list.
func (a arguments) size(i int) float64 {
	if v := reflect.ValueOf(a.at(i)); v.Kind() == reflect.String || v.Kind() == reflect.Slice {
		return float64(v.Len())
	}
	return 0
}

func (a arguments) weight(i int) float64 {
	weight, _ := weigh(a.at(i)) // already weighed and accepted by invoke
	return weight
}

func (a arguments) count(text, separator int) float64 {
	return float64(strings.Count(a.text(text), a.text(separator)))
}
