package strategies_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
)

// A counterFixture is a counter at zero, with the prefix "order".
type counterFixture struct {
	tag         string
	newStrategy func() strategies.Strategy
	// application holds the model's table. It is also the first primary of an SQL store.
	application testenv.Database
}

func newSQLCounterFixture(t *testing.T, d testenv.Database, strategyName string, primaryCount int) counterFixture {
	dbs := []*gorm.DB{d.Open(t)}
	for len(dbs) < primaryCount {
		dbs = append(dbs, testenv.NewDatabase(t, d.Kind).Open(t))
	}
	return counterFixture{strategyName + ",prefix=order", func() strategies.Strategy { return counters[strategyName](dbs...) }, d}
}

// openApplication starts a process that writes to f.application.
func (f counterFixture) openApplication(t *testing.T) *gorm.DB {
	db := f.application.Open(t)
	require.NoError(t, db.Use(keytest.NewPlugin(t, f.newStrategy())))
	return db
}

func simulateSQLRestart(t *testing.T, db *gorm.DB) {
	exec(t, db, "UPDATE idgen_segments SET incarnation = 'an earlier instance' WHERE biz_type NOT LIKE 'table=%'")
}
