// Package simulation runs the real loop of package agents under testing/synctest, against small models of the kernel,
// the supervisor, the agents and gossip. It has only tests: scripted ones for faults that were once seen, and seeded random ones.
//
// What a model does is what the tests under test/cluster find real Consul and Nomad to do.
package simulation
