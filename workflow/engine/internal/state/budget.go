package state

// One step does a bounded amount of new work, so that a wide or costly workflow is stored as it goes and takes turns with others.
// Only work that changed something counts. So each step gets further, and one with a cache decides as one without does.
const (
	// maxCost is what the tags and expressions of new nodes may cost, and those of new pods too. It takes some 200 ms.
	maxCost = 64 << 20
	// maxGrowth is the bytes that new nodes and outputs may take.
	maxGrowth = 4 << 20
	// These are multiples of MaxCreates: the steps and tasks that may begin, and how far loops get ahead of their pods.
	beginsPerCreate, aheadPerCreate = 8, 4
)

// Budget is what a step has used of its bounds.
type Budget struct {
	// MaxCreates caps After.Create. Zero means no cap, on that or on the number of nodes that begin.
	MaxCreates int

	begun             int
	nodeCost, podCost float64
}

// Backlog is the work that one walk has found and left for later.
type Backlog struct {
	// Waiting counts the pods that are over MaxCreates, and the loops that have stopped for those.
	Waiting int
	// Nodes is the fewest nodes that the items which have yet to begin will add.
	Nodes int
}

// MustYield reports whether this step has added all the nodes that it may.
func (s *State) MustYield() bool {
	b := &s.Budget
	return b.MaxCreates > 0 && b.begun >= beginsPerCreate*b.MaxCreates || b.nodeCost >= maxCost || s.Workflow.Nodes.Grown() >= maxGrowth
}

// ChargeNode counts a step or a task that has begun, and what it has cost since Env.Cost had the given value.
func (s *State) ChargeNode(since float64) {
	s.Budget.begun++
	s.ChargeOutputs(since)
}

// ChargeOutputs is ChargeNode for the outputs of a node that has ended.
func (s *State) ChargeOutputs(since float64) { s.Budget.nodeCost += s.Env.Cost() - since }

// ChargePod is ChargeNode for a pod that was built.
func (s *State) ChargePod(since float64) { s.Budget.podCost += s.Env.Cost() - since }

// MayCreate reports whether this walk may ask for one more pod, which is already built or has yet to be.
func (s *State) MayCreate(built bool) bool {
	b, listed := &s.Budget, len(s.After.Create)
	return (b.MaxCreates == 0 || listed < b.MaxCreates) && (built || listed == 0 || b.podCost < maxCost)
}

// Lookahead is how many items may wait for their pods, or those of one loop for locks, before no more begin. Zero means any number.
func (b *Budget) Lookahead() int { return aheadPerCreate * b.MaxCreates }
