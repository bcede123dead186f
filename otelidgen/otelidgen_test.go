package otelidgen_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/otelidgen"
	"github.com/gorm-idgen/idgen/strategies"
)

// store counts in memory, and fails with err.
type store struct {
	last atomic.Int64
	err  atomic.Pointer[error]
}

func (*store) Name() string { return "memory" }

func (s *store) Open(strategies.Spec) (strategies.Source, error) {
	return strategies.Source{Options: []string{"step"}, Reserve: func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		if err := s.err.Load(); err != nil {
			return strategies.Block{}, *err
		}
		first := s.last.Add(req.Count) - req.Count + 1
		return strategies.Block{First: first, Count: req.Count, Jumped: first == 1}, nil
	}}, nil
}

type rig struct {
	store
	otelidgen.Config
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
}

func newRig() *rig {
	r := &rig{reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	r.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	r.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	return r
}

// collect returns the value of each series, or for a histogram its count.
func (r *rig) collect(t *testing.T) map[string]int64 {
	var collected metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(t.Context(), &collected))
	values := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		set := func(attributes attribute.Set, value int64) {
			sequence, _ := attributes.Value("idgen.sequence")
			require.Equal(t, "memory", sequence.AsString())
			errorType, _ := attributes.Value("error.type")
			values[strings.TrimSpace(m.Name+" "+errorType.AsString())] = value
		}
		var points []metricdata.DataPoint[int64]
		switch data := m.Data.(type) {
		case metricdata.Gauge[int64]:
			points = data.DataPoints
		case metricdata.Sum[int64]:
			points = data.DataPoints
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				set(point.Attributes, int64(point.Count))
			}
		}
		for _, point := range points {
			set(point.Attributes, point.Value)
		}
	}
	return values
}

func sequence(t *testing.T, ids *idgen.Plugin, tag string) *idgen.Sequence {
	t.Cleanup(func() { require.NoError(t, ids.Close()) })
	keys, err := ids.Sequence(tag)
	require.NoError(t, err)
	return keys
}

func TestEveryNumberOfStatsIsAMetric(t *testing.T) {
	r := newRig()
	ids := r.New(&r.store)
	uncached := sequence(t, ids, "memory")
	for range 3 {
		require.NoError(t, uncached.NextN(t.Context(), make([]int64, 2)))
	}
	require.NoError(t, sequence(t, ids, "memory,step=1000").NextN(t.Context(), make([]int64, 2)))
	r.err.Store(new(errors.New("down")))
	_, err := uncached.Next(t.Context())
	require.ErrorIs(t, err, idgen.ErrUnavailable)

	stats, values := ids.Stats()[0], r.collect(t)
	for field, value := range reflect.ValueOf(stats).Fields() {
		if value.CanInt() {
			require.Positive(t, value.Int(), field.Name)
			require.Equal(t, value.Int(), values["idgen."+strings.ToLower(field.Name)], field.Name)
		}
	}
	require.Equal(t, stats.Reservations, values["idgen.reservation.duration"])
	require.Equal(t, stats.Errors, values["idgen.reservation.duration unavailable"])
	require.Equal(t, stats.Waits-1, values["idgen.wait.duration"])
	require.EqualValues(t, 1, values["idgen.wait.duration unavailable"])
}

func TestAWaitIsASpanOfTheRequest(t *testing.T) {
	type Order struct {
		ID int64 `idgen:"memory,step=1000"`
	}
	r := newRig()
	ids := r.New(&r.store)
	uncached := sequence(t, ids, "memory")
	db, err := gorm.Open(tests.DummyDialector{}, &gorm.Config{DryRun: true, SkipDefaultTransaction: true})
	require.NoError(t, err)
	require.NoError(t, db.Use(ids))

	ctx, request := r.TracerProvider.Tracer("shop").Start(t.Context(), "request")
	defer request.End()
	for range 3 {
		require.NoError(t, db.WithContext(ctx).Create(&Order{}).Error)
	}
	require.Len(t, r.spans.Ended(), 1, "a cached key is no wait")
	r.err.Store(&idgen.ErrExhausted)
	_, err = uncached.Next(ctx)
	require.Error(t, err)

	spans := r.spans.Ended()
	require.Len(t, spans, 2)
	for _, span := range spans {
		require.Equal(t, "idgen.wait", span.Name())
		require.Equal(t, request.SpanContext(), span.Parent())
		require.Contains(t, span.Attributes(), attribute.String("idgen.sequence", "memory"))
	}
	require.Equal(t, codes.Unset, spans[0].Status().Code)
	require.Equal(t, codes.Error, spans[1].Status().Code)
	require.Contains(t, spans[1].Attributes(), attribute.String("error.type", "exhausted"))
}

func TestTheUsersHooksAreStillCalled(t *testing.T) {
	r := newRig()
	var reserves atomic.Int64
	var outcomes []error
	r.Plugin.OnReserve = func(idgen.Reservation) { reserves.Add(1) }
	r.Plugin.OnWait = func(ctx context.Context, _ string) func(error) {
		require.True(t, trace.SpanFromContext(ctx).IsRecording())
		if reserves.Load() == 0 {
			return nil
		}
		return func(err error) { outcomes = append(outcomes, err) }
	}
	keys := sequence(t, r.New(&r.store), "memory")
	for range 2 {
		_, err := keys.Next(t.Context())
		require.NoError(t, err)
	}
	require.EqualValues(t, 2, reserves.Load())
	require.Equal(t, []error{nil}, outcomes)
	require.Len(t, r.spans.Ended(), 2)
}

func TestGlobalProvidersMayBeSetLater(t *testing.T) {
	r := newRig()
	keys := sequence(t, otelidgen.New(&r.store), "memory")
	otel.SetMeterProvider(r.MeterProvider)
	otel.SetTracerProvider(r.TracerProvider)
	_, err := keys.Next(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1, r.collect(t)["idgen.reservations"])
	require.Len(t, r.spans.Ended(), 1)
}
