// Package e2e tests the readdress binary from outside, on the real kernel and
// a real Consul agent. Each test has a host of its own.
package e2e
