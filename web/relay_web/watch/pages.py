"""The dashboard's routes. A page is a row of sections, which live.js patches as they change."""

from flask import Blueprint

from relay_web.watch import detail_pages, list_pages
from relay_web.watch.change.pages import part

blueprint = Blueprint("pages", __name__)
blueprint.add_url_rule("/", view_func=list_pages.overview)
blueprint.add_url_rule("/ui/attention", view_func=list_pages.list_attention)
blueprint.add_url_rule("/ui/workflows", view_func=list_pages.list_workflows)
blueprint.add_url_rule("/ui/reviews", view_func=list_pages.list_reviews)
blueprint.add_url_rule("/ui/workflows/<run_id>", view_func=detail_pages.workflow)
blueprint.add_url_rule("/ui/reviews/<run_id>", view_func=detail_pages.review)
blueprint.add_url_rule("/ui/changes/<owner>/<sha256>/<int:file>/<int:part>", view_func=part)
