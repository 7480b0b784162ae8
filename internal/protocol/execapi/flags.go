package execapi

import (
	"errors"
	"flag"
	"io"
	"strconv"
	"time"
)

// Flags ties a command's fields to its command line. The command declares each flag once, for writing and for parsing.
type Flags struct {
	// Args has the verb, and then a flag for each field that was set when it was declared.
	Args []string
	set  *flag.FlagSet
}

// NewFlags starts the command line of a verb.
func NewFlags(verb string) *Flags {
	set := flag.NewFlagSet(verb, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return &Flags{Args: []string{verb}, set: set}
}

// Parse sets the fields from the arguments that follow the verb, and returns those that follow the flags.
func (f *Flags) Parse(args []string) (rest []string, err error) {
	err = f.set.Parse(args)
	return f.set.Args(), err
}

func (f *Flags) write(name, value string) { f.Args = append(f.Args, "--"+name+"="+value) }

// String declares a flag that is left out if it is empty.
func (f *Flags) String(name string, field *string) {
	f.set.StringVar(field, name, *field, "")
	if *field != "" {
		f.write(name, *field)
	}
}

// Int declares a flag that is always written.
func (f *Flags) Int(name string, field *int) {
	f.set.IntVar(field, name, *field, "")
	f.write(name, strconv.Itoa(*field))
}

func (f *Flags) bool(name string, field *bool) {
	f.set.BoolVar(field, name, *field, "")
	if *field {
		f.Args = append(f.Args, "--"+name)
	}
}

func (f *Flags) duration(name string, field *time.Duration) {
	f.set.DurationVar(field, name, *field, "")
	if *field > 0 {
		f.write(name, field.String())
	}
}

// list declares a flag that is repeated for each element.
func (f *Flags) list(name string, field *[]string) {
	f.set.Func(name, "", func(value string) error {
		*field = append(*field, value)
		return nil
	})
	for _, value := range *field {
		f.write(name, value)
	}
}

// pairs declares a list whose elements are the flag first, and perhaps the flag second after it.
func pairs[T any](f *Flags, first, second string, list *[]T, fields func(*T) (first, second *string)) {
	var lastSecond *string
	f.set.Func(first, "", func(value string) error {
		*list = append(*list, *new(T))
		a, b := fields(&(*list)[len(*list)-1])
		*a = value
		lastSecond = b
		return nil
	})
	f.set.Func(second, "", func(value string) error {
		if lastSecond == nil {
			return errors.New("it must follow --" + first)
		}
		*lastSecond = value
		return nil
	})
	for _, element := range *list {
		a, b := fields(&element)
		f.write(first, *a)
		if *b != "" {
			f.write(second, *b)
		}
	}
}
