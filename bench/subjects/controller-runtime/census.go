package main

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

type censusReconciler struct {
	client.Client
	passes *atomic.Int64
}

func setUpCensus(manager ctrl.Manager, passes *atomic.Int64) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&Census{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(&censusReconciler{manager.GetClient(), passes})
}

func (r *censusReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.passes.Add(1)
	var census Census
	if err := r.Get(ctx, request.NamespacedName, &census); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// The first list starts the informer for all Pods, and waits for it.
	var pods corev1.PodList
	if err := r.List(ctx, &pods, client.InNamespace(census.Spec.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	patch := client.MergeFrom(census.DeepCopyObject().(*Census))
	census.Status = CensusStatus{ObservedGeneration: census.Generation, Pods: len(pods.Items)}
	for i := range pods.Items {
		census.Status.Containers += len(pods.Items[i].Spec.Containers)
	}
	return ctrl.Result{}, r.Status().Patch(ctx, &census, patch)
}
