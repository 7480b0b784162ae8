package exectest

import (
	"reflect"
	"slices"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

func TestWantedReadsBackTheExecutorsArguments(t *testing.T) {
	want := &execapi.Run{
		TerminationLog: "/log", Limit: 99, LogsOnError: true, Result: true,
		Parameters: []execapi.Parameter{{Name: "a", Path: "/tmp/x=y z"}}, Command: []string{"--result", "--", "x"},
		Control: "/control", ShutdownCommand: []string{"stop", "", "--", "a=b, c\n"},
	}
	if got := Wanted(slices.Concat([]string{"/bin/" + execapi.Executable}, want.Args())); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := Wanted([]string{"docker", "run"}); got != nil {
		t.Errorf("a plain command wants %+v", got)
	}
}
