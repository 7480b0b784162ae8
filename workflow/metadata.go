package workflow

const (
	argoPrefix   = "workflows.argoproj.io/"
	tiphysPrefix = "tiphys.io/"
)

// Labels on workflows and their pods.
const (
	// LabelPhase mirrors a workflow's status.phase.
	LabelPhase = argoPrefix + "phase"
	// LabelResubmittedFrom names the workflow that another is a copy of.
	LabelResubmittedFrom = argoPrefix + "resubmitted-from-workflow"
	// LabelCompleted is "true" on a finished workflow and on a released pod, else "false".
	LabelCompleted = argoPrefix + "completed"
	// LabelInstanceID assigns an object to one of several controllers.
	LabelInstanceID = argoPrefix + "controller-instanceid"
	// LabelWorkflow is the name of a pod's workflow.
	LabelWorkflow = argoPrefix + "workflow"
	// LabelWorkflowUID is the UID of a pod's workflow. It outlives the owner
	// reference, which an orphaning deletion removes.
	LabelWorkflowUID = tiphysPrefix + "workflow-uid"
	// LabelOnExit is "true" on the pods of an exit handler.
	LabelOnExit = argoPrefix + "on-exit"
	// LabelConfigMapType says what a ConfigMap supplies to workflows.
	LabelConfigMapType = argoPrefix + "configmap-type"
)

// The values of LabelConfigMapType.
const (
	ConfigMapOfParameters = "Parameter"
	ConfigMapOfDefaults   = "WorkflowDefaults"
)

// Annotations on workflows, templates and pods.
const (
	// AnnotationPodNameFormat is "v2", or "v1" to name pods by node ID.
	AnnotationPodNameFormat = argoPrefix + "pod-name-format"
	// AnnotationScheduledTime feeds the variable workflow.scheduledTime.
	AnnotationScheduledTime = argoPrefix + "scheduled-time"
	// AnnotationNodeID ties a pod to its node.
	AnnotationNodeID = argoPrefix + "node-id"
	// AnnotationNodeName is the full name of a pod's node.
	AnnotationNodeName = argoPrefix + "node-name"
	// AnnotationProgress is a pod's initial progress, as N/M.
	AnnotationProgress = argoPrefix + "progress"
	// AnnotationDisplayName, in a template's annotations, replaces its nodes' display name.
	AnnotationDisplayName = argoPrefix + "display-name"
	// AnnotationRun tells one run of a workflow from the next. A retry keeps the
	// workflow's UID and its pods' names, so the controller stamps the workflow at
	// each start and copies the stamp to the pods of that run.
	AnnotationRun = tiphysPrefix + "run"
	// AnnotationPackages holds the versions that `latest` stands for in a workflow.
	AnnotationPackages = tiphysPrefix + "packages"
)

// PodFinalizer keeps a pod until its outcome is stored in its workflow.
const PodFinalizer = argoPrefix + "status"

// MainContainer is the name of the container that runs a step's command.
const MainContainer = "main"

// The containers that Tiphys or Argo may add to a step's pod, beside CourierContainer.
const (
	InitContainer = "init"
	LoadContainer = "tiphys-load"
	WaitContainer = "wait"
)

// IsHelperContainer reports whether a container has the name of one of those.
func IsHelperContainer(name string) bool {
	return name == InitContainer || name == LoadContainer || name == WaitContainer
}

// CourierContainer is the name of the container that delivers a step's large outputs. Its log is for the controller alone.
const CourierContainer = "tiphys-report"
