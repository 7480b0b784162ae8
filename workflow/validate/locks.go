package validate

import "github.com/tiphys-io/tiphys/workflow"

func (c *checker) checkSynchronization(path string, locks *workflow.Synchronization) {
	if locks == nil {
		return
	}
	for i := range locks.Semaphores {
		semaphore, field := &locks.Semaphores[i], index(path+".synchronization.semaphores", i)
		refuse(c, field, semaphore)
		if ref := semaphore.ConfigMapKeyRef; semaphore.Database == nil && (ref == nil || ref.Name == "" || ref.Key == "") {
			c.add(field+".configMapKeyRef", "needs both name and key")
		}
	}
	for i := range locks.Mutexes {
		mutex, field := &locks.Mutexes[i], index(path+".synchronization.mutexes", i)
		refuse(c, field, mutex)
		if mutex.Name == "" {
			c.add(field+".name", "is required")
		}
	}
}
