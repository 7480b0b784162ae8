package steppod

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// hasPeers reports whether the pod's containers need to know of each other.
func (b *builder) hasPeers() bool {
	return len(b.layout.Members) > 1 || len(b.layout.Sidecars) > 0 || b.layout.Saver == waitContainer || b.layout.Courier
}

// messageLimit allows for the executor's init container, which is added last if at all.
func (b *builder) messageLimit() int {
	return execapi.MessageLimit(1 + len(b.pod.Spec.InitContainers) + len(b.pod.Spec.Containers))
}

// wrap puts the executor in front of each command that needs it.
func (b *builder) wrap() {
	if !b.mainIsAgent() {
		b.wrapMains()
	}
	for _, name := range b.layout.Sidecars {
		coordination := execapi.Coordination{Serves: b.layout.mains(), Outlast: b.shutsDownSafely, Grace: b.grace}
		b.wrapContainer(name, execapi.Run{Coordination: coordination})
	}
}

func (b *builder) wrapMains() {
	primary := &b.primary
	primary.Parameters = b.outputFiles()
	primary.Result = b.CaptureResult && b.layout.hasMain()
	if !b.layout.hasMain() && len(primary.Parameters)+len(primary.Artifacts) > 0 {
		b.failf("containerSet: outputs come from the container called main, and there is none")
	}
	attempts, delay := b.memberRetries()
	hasWork := primary.Result || len(primary.Parameters)+len(primary.Place)+len(primary.Own) > 0 || attempts > 1
	if !hasWork && !b.shutsDownSafely && !b.hasPeers() && !b.needsExecutor() {
		return
	}
	b.layout.Progress = b.reportsProgress()
	mains := b.layout.mains()
	primary.Linger = b.othersMayWriteOutputs()
	for _, name := range mains {
		var run execapi.Run
		if name == b.main().Name {
			run = *primary
		}
		run.Attempts, run.RetryDelay = attempts, delay
		run.After = b.layout.after(name)
		if len(mains) > 1 {
			run.Members = slices.DeleteFunc(slices.Clone(mains), func(other string) bool { return other == name })
			run.Grace = b.grace
		}
		_, archived := b.Logs[name]
		run.KeepLog = archived && b.layout.Saver == waitContainer
		if b.shutsDownSafely {
			run.Control = executorDir
		}
		b.wrapContainer(name, run)
	}
	if b.layout.hasMain() {
		b.pod.Annotations[annotationReport] = "true"
	}
}

// othersMayWriteOutputs reports whether an output is on a volume, in a set of which main need not be the last to end.
func (b *builder) othersMayWriteOutputs() bool {
	if len(b.layout.before(workflow.MainContainer)) == len(b.layout.mains())-1 {
		return false
	}
	main := b.main()
	shared := func(file string) bool {
		if !path.IsAbs(file) {
			return len(main.VolumeMounts) > 0 // the image may choose the working directory
		}
		return slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool {
			_, within := below(literal(m.MountPath), file)
			_, around := below(file, literal(m.MountPath))
			return within || around
		})
	}
	return slices.ContainsFunc(b.primary.Parameters, func(p execapi.Parameter) bool { return shared(p.Path) }) ||
		slices.ContainsFunc(b.primary.Artifacts, func(o execapi.Output) bool { return shared(o.Path) })
}

func (b *builder) wrapContainer(name string, run execapi.Run) {
	container := b.container(name)
	run.Command = b.commandOf(container)
	run.TerminationLog, run.Limit = terminationLog(container), b.messageLimit()
	if pauses(container) || len(container.EnvFrom) > 0 {
		run.Pause = argoDir + "/ctr/" + name
	}
	if len(run.Serves)+len(run.Members) > 0 { // the executor may have to stop it
		command, _ := workflow.KillCommand(b.pod.Annotations, name) // the validator has warned of a malformed one
		run.KillCommand = literals(command)
	}
	if b.hasPeers() {
		run.Peers, run.Name = executorDir, name
	}
	if container.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		// The kubelet falls back only on an empty message, so the executor takes this over.
		run.LogsOnError = true
		container.TerminationMessagePolicy = corev1.TerminationMessageReadFile
	}
	container.Command = append([]string{executorPath}, run.Args()...)
	b.wrapped = append(b.wrapped, name)
}

func terminationLog(container *corev1.Container) string {
	return literal(cmp.Or(container.TerminationMessagePath, corev1.TerminationMessagePathDefault))
}
