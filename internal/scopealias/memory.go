package scopealias

import (
	"context"
	"sync"

	"gorm.io/gorm"
)

// Memory is the gormbackend.AliasStore of a strategy whose counters exist in one process only.
type Memory struct {
	mu     sync.Mutex
	owners map[string]string // by Class.ID
}

// FindOwners implements gormbackend.AliasStore. The first spelling that it is asked about is the owner.
func (m *Memory) FindOwners(_ context.Context, _ *gorm.DB, classes []*Class) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.owners == nil {
		m.owners = map[string]string{}
	}
	for _, class := range classes {
		if _, isElected := m.owners[class.ID]; !isElected {
			m.owners[class.ID] = class.Candidates[0]
		}
		class.Owner, class.HasOwner = m.owners[class.ID], true
	}
	return nil
}

// ElectOwners implements gormbackend.AliasStore.
func (m *Memory) ElectOwners(ctx context.Context, stmt *gorm.DB, classes []*Class) error {
	return m.FindOwners(ctx, stmt, classes)
}
