// Package apistep carries out resource and HTTP steps. It runs in the step's own pod, with that
// pod's credentials, and needs no program, no writable directory and no file but those credentials.
//
// Every error that it returns is the step's failure, worded for the node's message.
package apistep
