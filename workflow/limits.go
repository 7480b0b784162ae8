package workflow

// Limits that keep one workflow from harming the others.
const (
	// MaxDepth is how deeply templates may call each other.
	MaxDepth = 100
	// MaxLoopItems is the largest number of items in one loop.
	MaxLoopItems = 100_000
	// MaxGathered is the largest number of items whose artifacts one step may gather. Their keys fit in its pod.
	MaxGathered = 50_000
	// MaxNodes is the largest number of nodes in one workflow. The longest loop fits with a Retry node for each item.
	MaxNodes = 250_000
	// MaxExitNodes is how many more its exit handler and its cleanup may add.
	MaxExitNodes = 10_000
	// MaxValueSize is the longest string, in bytes, that substitution may produce.
	MaxValueSize = 4 << 20
)

// LabelParallelismLimit, on a namespace, is how many workflows may run there at once. Zero is no limit.
const LabelParallelismLimit = argoPrefix + "parallelism-limit"
