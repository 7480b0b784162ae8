package validate

import "github.com/tiphys-io/tiphys/workflow"

func (c *checker) checkSynchronization(path string, locks *workflow.Synchronization) {
	if locks == nil {
		return
	}
	path += ".synchronization"
	for i := range locks.Semaphores {
		c.checkSemaphore(index(path+".semaphores", i), &locks.Semaphores[i])
	}
	for i := range locks.Mutexes {
		c.checkMutex(index(path+".mutexes", i), &locks.Mutexes[i])
	}
	if locks.Semaphore != nil {
		c.checkSemaphore(path+".semaphore", locks.Semaphore)
	}
	if locks.Mutex != nil {
		c.checkMutex(path+".mutex", locks.Mutex)
	}
}

func (c *checker) checkSemaphore(path string, semaphore *workflow.Semaphore) {
	refuse(c, path, semaphore)
	if ref := semaphore.ConfigMapKeyRef; semaphore.Database == nil && (ref == nil || ref.Name == "" || ref.Key == "") {
		c.addGraded(atRunTime, path+".configMapKeyRef", "needs both name and key")
	}
}

func (c *checker) checkMutex(path string, mutex *workflow.Mutex) {
	refuse(c, path, mutex)
	if mutex.Name == "" {
		c.addGraded(atRunTime, path+".name", "is required")
	}
}
