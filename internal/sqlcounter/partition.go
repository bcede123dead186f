package sqlcounter

import (
	"context"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// readAlone reads the counter for an operation that reserves nothing.
func (k *counter) readAlone(c sqlstore.Conn, req strategies.Request) (*reservation, error) {
	r := k.newReservation(req, partition.Partition{}, 0)
	return r, k.readSnapshots(c, []*reservation{r})
}

// createIfMissing inserts the counter's row without a partition.
func (r *reservation) createIfMissing(c sqlstore.Conn) error {
	if r.snapshot.exists {
		return nil
	}
	if err := r.createCounters(c, []*reservation{r}); err != nil {
		return err
	}
	return r.result.Err
}

// Inspect implements partition.Store.
func (k *counter) Inspect(ctx context.Context, req strategies.Request) (partition.State, error) {
	state, err := k.inspectOnce(ctx, req)
	hasOtherSettings := state.Fixed.Stride > 0 && state.Record != "" && state.Record != state.Fixed.Record
	if err == nil && hasOtherSettings {
		k.db.Reconnect() // a connection keeps the settings that it was opened under
		return k.inspectOnce(ctx, req)
	}
	return state, err
}

func (k *counter) inspectOnce(ctx context.Context, req strategies.Request) (state partition.State, err error) {
	err = k.db.Run(ctx, req.Tx, func(c sqlstore.Conn) error {
		r, err := k.readAlone(c, req)
		if err != nil {
			return err
		}
		s := r.snapshot
		state = partition.State{Record: s.partition, HighWaterMark: s.value, Shards: s.metadata.shards, Fixed: s.fixedPartition}
		if s.mayHaveLost(r.request.previous, 0) {
			state.HighWaterMark = ComputeRecoveryTarget(s, s.value, k.minSkip)
		}
		// Shards that this partition cannot serve are a mistake, which must not outlast its process.
		stored, _ := partition.Parse(s.partition, "")
		shards := partition.LeastCommonMultiple(s.metadata.shards, req.Shards)
		isRecordable := s.exists && shards > max(s.metadata.shards, 1) && partition.CheckShards(stored.Stride, req.Shards) == nil
		if !isRecordable {
			return nil
		}
		return updateMetadata(c, []*reservation{r}, "margin = {value}", func(*reservation) int64 { return shards })
	})
	return state, err
}

const changePartition = `UPDATE {table} SET place = {to}, max_id = {greatest}(max_id, {floor}),
incarnation = CASE WHEN {lost_id} <> '' THEN {lost_id} WHEN incarnation = '' THEN {instance_id} ELSE incarnation END,
version = ` + dialect.NextVersion + ` WHERE biz_type = {names} AND place = {from}`

// ApplyChange implements partition.Store. With its first partition a counter also records the
// generation, or a backup from before its first key could be restored undetected.
func (k *counter) ApplyChange(ctx context.Context, req strategies.Request, change partition.Change) error {
	return k.db.Run(ctx, req.Tx, func(c sqlstore.Conn) error {
		r, err := k.readAlone(c, req)
		isFirstPartition := change.From == ""
		if err == nil && isFirstPartition {
			err = r.createIfMissing(c)
		}
		if err != nil {
			return err
		}
		args := sqlstore.Args{"from": change.From, "to": change.To, "floor": change.Floor, "instance_id": r.snapshot.generation.Server.InstanceID, "lost_id": ""}
		if change.Lost {
			args["lost_id"] = sqlstore.LostInstanceID
		}
		_, _, err = c.Exec(changePartition, k.addRowArgs(args))
		if err != nil || r.snapshot.metadata.exists || !isFirstPartition {
			return err
		}
		return recordTableIdentity(c, []*reservation{r})
	})
}

const releaseNumbers = `UPDATE {table} SET max_id = {new_value}, version = ` + dialect.NextVersion + `
WHERE ` + rowIsUnchanged + ` AND max_id = {end} AND version = {version} AND `

// Release implements partition.Releaser.
func (k *counter) Release(ctx context.Context, expected partition.Partition, end, newValue int64) error {
	return k.db.Run(ctx, nil, func(c sqlstore.Conn) error {
		r, err := k.readAlone(c, strategies.Request{})
		if err != nil {
			return err
		}
		target, canRelease := planRelease(r.snapshot, *r.request.previous, expected, end, newValue)
		if !canRelease {
			return nil
		}
		args := k.addRowArgs(r.buildFenceArgs())
		args["end"], args["new_value"], args["version"] = end, target, r.snapshot.version
		statement := releaseNumbers
		if k.tickets != nil {
			statement = releaseTickets
		}
		_, _, err = c.Exec(statement+c.Store.SameServer, args)
		return err
	})
}
