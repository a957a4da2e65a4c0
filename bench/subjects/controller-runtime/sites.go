package main

import (
	"context"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

type siteReconciler struct {
	client.Client
	passes *atomic.Int64
}

func setUpSites(manager ctrl.Manager, passes *atomic.Int64) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&Site{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1.Service{}).
		Complete(&siteReconciler{manager.GetClient(), passes})
}

func (r *siteReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.passes.Add(1)
	var site Site
	if err := r.Get(ctx, request.NamespacedName, &site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	var (
		content    corev1.ConfigMap
		deployment appsv1.Deployment
		service    corev1.Service
	)
	if err := r.ensure(ctx, &site, &content, func() { setContent(&content, &site) }); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.ensure(ctx, &site, &deployment, func() { setDeployment(&deployment.Spec, &site) }); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.ensure(ctx, &site, &service, func() { setService(&service.Spec, &site) }); err != nil {
		return ctrl.Result{}, err
	}

	status := SiteStatus{ObservedGeneration: site.Generation, ReadyReplicas: deployment.Status.ReadyReplicas}
	if status == site.Status {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(site.DeepCopyObject().(*Site))
	site.Status = status
	return ctrl.Result{}, r.Status().Patch(ctx, &site, patch)
}

// ensure reads the child from the cache, and writes it only if set changes it.
func (r *siteReconciler) ensure(ctx context.Context, site *Site, child client.Object, set func()) error {
	child.SetName(site.Name)
	child.SetNamespace(site.Namespace)
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.SetLabels(labels(site))
		set()
		return ctrl.SetControllerReference(site, child, r.Scheme())
	})
	return err
}

func labels(site *Site) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "site", "app.kubernetes.io/instance": site.Name}
}

// These set single fields and leave the server's defaults alone. Otherwise every pass would write.

func setContent(content *corev1.ConfigMap, site *Site) {
	content.Data = map[string]string{"index.html": site.Spec.HTML}
}

func setDeployment(spec *appsv1.DeploymentSpec, site *Site) {
	spec.Replicas = &site.Spec.Replicas
	spec.Selector = &metav1.LabelSelector{MatchLabels: labels(site)}
	spec.Template.Labels = labels(site)

	container := only(&spec.Template.Spec.Containers)
	container.Name = "nginx"
	container.Image = "nginx:1.28"
	container.VolumeMounts = []corev1.VolumeMount{{Name: "content", MountPath: "/usr/share/nginx/html"}}

	volume := only(&spec.Template.Spec.Volumes)
	volume.Name = "content"
	if volume.ConfigMap == nil {
		volume.VolumeSource = corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}}
	}
	volume.ConfigMap.Name = site.Name
}

func setService(spec *corev1.ServiceSpec, site *Site) {
	spec.ClusterIP = corev1.ClusterIPNone
	spec.Selector = labels(site)
	only(&spec.Ports).Port = 80
}

// only makes the list one item long, and returns that item.
func only[T any](list *[]T) *T {
	if len(*list) != 1 {
		*list = make([]T, 1)
	}
	return &(*list)[0]
}
