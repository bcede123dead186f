package strategies_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
)

type waitingInvoice struct {
	ID       int64
	TenantID int64
	Number   int64  `idgen:"gapless,prefix=invoice,scope=TenantID"`
	Overall  int64  `idgen:"gapless,prefix=invoice"`
	Journal  int64  `idgen:"gapless,prefix=journal"`
	Posted   *int64 `idgen:"gapless,prefix=posted,assign=manual"`
}

func TestGaplessLockIsOneWaitOfEachSequence(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		type hookKey struct{}
		outcomes := map[string][]error{}
		ids := idgen.Config{OnWait: func(ctx context.Context, sequence string) func(error) {
			if hook, isSet := ctx.Value(hookKey{}).(context.CancelFunc); isSet {
				hook()
			}
			return func(err error) { outcomes[sequence] = append(outcomes[sequence], err) }
		}}.New(gapless.New())
		t.Cleanup(func() { require.NoError(t, ids.Close()) })
		db := d.Open(t)
		require.NoError(t, db.Use(ids))
		require.NoError(t, db.AutoMigrate(&waitingInvoice{}))

		rows := []waitingInvoice{{TenantID: 1}, {TenantID: 2}}
		require.NoError(t, db.Create(rows).Error)
		require.Equal(t, map[string][]error{"gapless,prefix=invoice": {nil}, "gapless,prefix=journal": {nil}}, outcomes)
		require.NoError(t, idgen.AssignKeys(db, rows))
		require.Len(t, ids.Stats(), 3)
		for _, stats := range ids.Stats() {
			require.EqualValues(t, 1, stats.Waits, stats.Sequence)
		}

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.Error(t, db.WithContext(context.WithValue(ctx, hookKey{}, cancel)).Create(&waitingInvoice{TenantID: 1}).Error)
		require.Error(t, outcomes["gapless,prefix=journal"][1])
	})
}
