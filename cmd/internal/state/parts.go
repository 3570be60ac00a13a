package state

import (
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
)

// ReadAgents returns what is stored of the agents. That is zero if the file is missing, and with an error.
func ReadAgents(dir string) (agents.Memory, error) {
	return ReadFile[agents.Memory](dir, agents.MemoryFile, agents.MemoryVersion)
}

// ReadEtcd is ReadAgents for the keys in etcd.
func ReadEtcd(dir string) (etcd.Memory, error) {
	return ReadFile[etcd.Memory](dir, etcd.MemoryFile, etcd.MemoryVersion)
}
