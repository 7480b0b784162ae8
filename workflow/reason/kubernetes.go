package reason

import (
	"fmt"
	"regexp"
	"strings"
)

// The messages in this file quote the kubelet, the scheduler or the API server, so only a part of each is fixed.

// ContainerExited begins the message of a step that one of its containers failed. The cause is the kubelet's reason.
func ContainerExited(container, cause string, code int32) string {
	return fmt.Sprintf("%s: %s (exit code %d)", container, cause, code)
}

// ExitedContainer returns the container that a message from ContainerExited names.
func ExitedContainer(message string) (container string, ok bool) {
	container, rest, _ := strings.Cut(message, ": ")
	if !strings.Contains(rest, "(exit code ") {
		return "", false
	}
	return container, true
}

// IsStarting reports whether a message says only what every pod goes through on its way to running.
func IsStarting(message string) bool {
	return message == "ContainerCreating" || message == "PodInitializing"
}

// IsUnschedulable reports whether the scheduler has found no node for a step's pod.
func IsUnschedulable(message string) bool { return strings.Contains(message, "Unschedulable") }

// SchedulerDetail returns the scheduler's own words from such a message, and any other message whole.
func SchedulerDetail(message string) string { return strings.TrimPrefix(message, "Unschedulable: ") }

var imagePullFailure = regexp.MustCompile(`ImagePull|ErrImage|InvalidImageName`)

// IsImagePullFailure reports whether the kubelet cannot get an image of a step's pod.
func IsImagePullFailure(message string) bool { return imagePullFailure.MatchString(message) }

// IsOverQuota reports whether a ResourceQuota has refused a step's pod.
func IsOverQuota(message string) bool { return strings.Contains(message, "exceeded quota") }

// MentionsDeadline reports whether a message holds DeadlineExceeded, or the kubelet's words for the same.
func MentionsDeadline(message string) bool { return strings.Contains(message, "deadline") }

// MentionsStop reports whether a message holds Stopped or StoppedPod, with any strategy.
func MentionsStop(message string) bool { return strings.Contains(message, "with strategy") }
