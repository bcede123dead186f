package scenarios_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func TestScopeIsScannedOnItsSessionAfterALoss(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ recipe, table, setting string }{
		{"row-level-security", "orders", formatSetTenant(1)},
		{"schemas", "acme.orders", "SET LOCAL search_path = acme"},
	} {
		t.Run(test.recipe, func(t *testing.T) {
			runOnPostgres(t, []counterKind{scopedSegment}, func(a account) {
				a.execRecipe(test.recipe)
				p := a.startAsAccount()
				for range 3 {
					p.createOrderAfter(test.setting, 1)
				}
				a.insertRange(test.table, "(1, %d)", 4, 5000) // as by other processes, and beyond the recovery skip
				a.execSQL("UPDATE idgen_segments SET max_id = 1 WHERE biz_type = 'order,scope=1'")
				require.Greater(a, p.createOrderAfter(test.setting, 1), int64(5000))
			})
		})
	}
}

func TestTicketAndRedisCountersRefuseHiddenRows(t *testing.T) {
	runMatrix(t, postgresOnly, []counterKind{unscopedSegment}, func(f fixture) {
		a := f.createAccount()
		a.execRecipe("row-level-security")
		a.insertRange("orders", "(2, %d)", 1, 50)
		for _, tag := range []string{"ticket,prefix=order", "redis,mode=counter,prefix=order,end=999999"} {
			db := a.login.Open(f.T)
			plugin := idgen.Config{Timeout: longTimeout}.New(ticket.New(f.addDatabase().admin), redisid.New(testenv.StartRedis(f.T).Client))
			f.Cleanup(func() { require.NoError(f, plugin.Close()) })
			require.NoError(f, db.Use(plugin))
			require.NoError(f, plugin.Tag(&Order{}, "SerialNo", tag))
			require.NoError(f, idgen.Validate(db, &Order{}))
			require.ErrorContains(f, plugin.Ready(f.Context()), "row-level security", tag)
			require.ErrorIs(f, process{f, plugin, db}.createAfter(formatSetTenant(1), &Order{TenantID: 1}), idgen.ErrMisconfigured, tag)
		}
	})
}

func TestStartStandsForHiddenRows(t *testing.T) {
	runOnPostgres(t, unscopedCounters, func(a account) {
		a.execRecipe("row-level-security", "orders", "refunds")
		a.insertRange("refunds", "(2, %d)", 1, 5000)
		for _, option := range []string{"", ",start=6000"} {
			p := a.startAsAccount()
			require.NoError(a, p.plugin.Tag(&Refund{}, "SerialNo", a.buildTag("refund")+option))
			require.NoError(a, idgen.Validate(p.db, &Refund{}))
			if option == "" {
				require.ErrorIs(a, p.plugin.Ready(a.Context()), idgen.ErrMisconfigured)
				continue
			}
			p.requireReady()
			refund := Refund{TenantID: 1}
			require.NoError(a, p.createAfter(formatSetTenant(1), &refund))
			require.EqualValues(a, 6000, refund.SerialNo)
		}
	})
}

func TestReadyFailsOnAnUnreadableSiblingUntilThePrefixHasACounter(t *testing.T) {
	runMatrix(t, testenv.Servers, allCounters, func(f fixture) {
		a := f.createAccountWithUnreadableSibling()
		p := a.startAsAccount()
		require.NoError(f, idgen.Validate(p.db, &Order{}))
		require.ErrorIs(f, p.plugin.Ready(f.Context()), idgen.ErrMisconfigured)
		a.execAsAdmin("GRANT SELECT ON orders_20270106 TO app")
		a.startAsAccount().createOrder(1)
		f.execSQL("REVOKE SELECT ON orders_20270106 FROM " + a.login.User)
		p = a.startAsAccount()
		p.requireReady(&Order{})
	})
}

func TestInsertOnlyAccountNeedsStartForGaplessNumbers(t *testing.T) {
	runMatrix(t, testenv.Servers, []counterKind{unscopedGapless, scopedGapless}, func(f fixture) {
		a := f.createAccount()
		f.createOrderTables("orders", "refunds")
		a.execAsAdmin("GRANT INSERT ON orders TO app", "GRANT INSERT ON refunds TO app")
		p := a.startAsAccount()
		require.NoError(f, p.plugin.Tag(&Refund{}, "SerialNo", f.buildTag("refund")+",start=50"))
		p.requireReady(&Refund{})
		refund := Refund{TenantID: 1}
		require.NoError(f, p.db.Create(&refund).Error)
		require.EqualValues(f, 50, refund.SerialNo)

		_, err := insertOrder(p.db, 1)
		require.ErrorIs(f, err, idgen.ErrMisconfigured)
		require.ErrorIs(f, p.plugin.Ready(f.Context()), idgen.ErrMisconfigured)
	})
}
