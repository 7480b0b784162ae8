package workflow

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"syscall"
)

// Annotations on a pod that concern its end.
const (
	// AnnotationKillCommand is followed by a container's name. Its value is a JSON array:
	// the command that stops that container, with "%d" for the number of a signal.
	AnnotationKillCommand = argoPrefix + "kill-cmd-"
	// AnnotationStopAt is when the kubelet must begin to stop a pod whose step was cut short, in RFC 3339.
	AnnotationStopAt = tiphysPrefix + "stop-at"
)

// KillCommand returns the command that a pod's annotations give for stopping a container, or nil.
func KillCommand(annotations map[string]string, container string) ([]string, error) {
	text, ok := annotations[AnnotationKillCommand+container]
	if !ok {
		return nil, nil
	}
	var command []string
	if json.Unmarshal([]byte(text), &command) != nil || len(command) == 0 {
		return nil, fmt.Errorf(`want a JSON array of strings such as ["kill", "-%%d", "1"], got %.64q`, text)
	}
	for i := range command {
		command[i] = strings.ReplaceAll(command[i], "%d", strconv.Itoa(int(syscall.SIGTERM)))
	}
	return command, nil
}
