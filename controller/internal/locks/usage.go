package locks

// Usage is how many hold a lock or run, and how many wait.
type Usage struct{ Held, Waiting int }

// Usage reports on each lock in use, and on the workflows: those that run or may, and those that a limit stops.
func (m *Manager) Usage() (locks map[string]Usage, workflows Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	locks = make(map[string]Usage, len(m.locks))
	for name, p := range m.locks {
		usage := Usage{Held: p.used}
		for l := range p.lines {
			usage.Waiting += l.waiters.Len()
		}
		locks[name] = usage
	}
	if all := m.gates[""]; all != nil {
		workflows.Held = all.used
		for l := range all.lines {
			if full := l.firstFull(); full != nil && full.gate {
				workflows.Waiting += l.waiters.Len()
			}
		}
	}
	return locks, workflows
}
