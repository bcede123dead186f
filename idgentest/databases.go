package idgentest

import (
	"sync"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// databases hands the databases of one test's plugin over to that of the next test.
type databases struct {
	mu        sync.Mutex
	list      []*gorm.DB
	generator generator
}

// A generator is a position in the one stream of random ids that all test plugins draw from.
type generator struct {
	ids       *uuidgen.Generator
	callCount int
}

// generatorKey is the cache key of the generator of a database's previous plugin.
type generatorKey struct{}

// add continues after the ids of earlier tests on db, whose rows may still exist.
func (d *databases) add(db *gorm.DB) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.list = append(d.list, db)
	cached, _ := gormcompat.Cache(db).Load(generatorKey{})
	if previous, _ := cached.(generator); previous.callCount > d.generator.callCount {
		d.generator = previous
	}
}

func (d *databases) generateIDs(version uuid.Version, count int, yield func(int, uuidgen.Key)) error {
	d.mu.Lock()
	d.generator.callCount++
	ids := d.generator.ids
	d.mu.Unlock()
	return ids.GenerateIDs(version, count, yield)
}

// unregisterPlugin lets db.Use accept another plugin in place of ids.
func (d *databases) unregisterPlugin(ids *idgen.Plugin) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, db := range d.list {
		if db.Plugins[ids.Name()] == ids {
			gormcompat.Cache(db).Store(generatorKey{}, d.generator)
			delete(db.Plugins, ids.Name())
		}
	}
}
